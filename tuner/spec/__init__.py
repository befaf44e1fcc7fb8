"""What a user asks for: the study file, metrics, weight sets, the search space and exported files."""

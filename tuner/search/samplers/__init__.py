"""One module for each way to propose weight sets, and a filter for their repeats."""

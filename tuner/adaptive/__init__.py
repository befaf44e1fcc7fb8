"""The adaptive blend, which reorders a plain blend's best items. docs/reference/scoring.md defines it."""

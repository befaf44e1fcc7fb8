"""The adaptive blend, which reorders a plain blend's best items. docs/adaptive.md defines it."""

"""Samplers, the runs that drive them, and the order in which combinations are searched."""

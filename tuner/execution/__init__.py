"""Where tasks run, how they show progress, and how they stop."""

"""Reading the scores of users' own models, for the `scores` factor."""

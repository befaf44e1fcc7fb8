"""Runs tasks on this machine or on a cluster, and shows their progress."""

"""One module for each way to propose weight sets."""

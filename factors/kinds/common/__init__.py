"""What several factor kinds share."""

"""Users' files in, a split out: `log.read_log`, then `splitting.split_log`."""

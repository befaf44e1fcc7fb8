"""The event log and its split: `log.read_log`, then `splitting.split_log`."""

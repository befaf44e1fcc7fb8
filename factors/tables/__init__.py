"""Files to typed columns, and users' SQL on them. Start with `table.read_table`."""

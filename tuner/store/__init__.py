"""The store: raw scores computed once, memory-mapped read-only, and shared by all workers."""

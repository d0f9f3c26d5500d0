"""The loop with its I/O: requests, tools and the journal. Start at loop.py."""

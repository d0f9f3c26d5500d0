"""Keeps a run inside its limits, and each request inside the model's window.

These are one extension, because each depends on the other: a budget can call for a compaction,
and a summary has to be paid for. Start at policy.py.
"""

from plainloop.extensions.room.policy import Room

__all__ = ["Room"]

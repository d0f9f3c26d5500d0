"""For your own tests: a strict scripted model, and replay of real runs. Neither needs a network."""

from plainloop.testing.replaying import assert_replays
from plainloop.testing.scripted import ScriptedModel, ScriptError, call

__all__ = ["ScriptError", "ScriptedModel", "assert_replays", "call"]

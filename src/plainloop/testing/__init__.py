"""A scripted model for your own tests. It needs no network, and fails on anything unplanned."""

from plainloop.testing.scripted import ScriptedModel, ScriptError, call

__all__ = ["ScriptError", "ScriptedModel", "call"]

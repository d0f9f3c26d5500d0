"""An agent you can read in one sitting, kill at any moment, and inspect down to the byte.

The public API is what this module, `plainloop.tools` and `plainloop.testing` export.
Every other module is private.
"""

from plainloop.agent import Agent
from plainloop.core.values import Call, Event, Limits, Progress, Result, Usage
from plainloop.errors import ModelError, PlainloopError, SessionBusy, StoreError, UsageError
from plainloop.providers.model import Model
from plainloop.tool import Tool, tool
from plainloop.typed.context import Context

__all__ = [
    "Agent",
    "Call",
    "Context",
    "Event",
    "Limits",
    "Model",
    "ModelError",
    "PlainloopError",
    "Progress",
    "Result",
    "SessionBusy",
    "StoreError",
    "Tool",
    "Usage",
    "UsageError",
    "tool",
]

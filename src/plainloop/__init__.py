"""An agent to read in one sitting, bend at any point, kill at any moment, and inspect to the byte.

The public API is what this module, `plainloop.extensions`, `plainloop.tools`, `plainloop.patterns`,
`plainloop.server` and `plainloop.testing` export. Every other module is private.
"""

from plainloop.agent import Agent
from plainloop.core.values import (
    Call,
    Cut,
    Event,
    Fact,
    History,
    Limits,
    ModelReply,
    Pending,
    Progress,
    Result,
    Round,
    ToolCall,
    Usage,
)
from plainloop.errors import (
    ModelError,
    NotPending,
    PlainloopError,
    SessionBusy,
    StepFailed,
    StoreError,
    UsageError,
)
from plainloop.file import File
from plainloop.flow import Flow, Steps, flow
from plainloop.inspection.replay import Difference
from plainloop.memory.memories import Memories
from plainloop.providers.model import Model
from plainloop.sessions import SessionInfo, Sessions
from plainloop.tool import Tool, tool
from plainloop.typed.context import Context
from plainloop.typed.events import AnyEvent
from plainloop.wait import Wait

__all__ = [
    "Agent",
    "AnyEvent",
    "Call",
    "Context",
    "Cut",
    "Difference",
    "Event",
    "Fact",
    "File",
    "Flow",
    "History",
    "Limits",
    "Memories",
    "Model",
    "ModelError",
    "ModelReply",
    "NotPending",
    "Pending",
    "PlainloopError",
    "Progress",
    "Result",
    "Round",
    "SessionBusy",
    "SessionInfo",
    "Sessions",
    "StepFailed",
    "Steps",
    "StoreError",
    "Tool",
    "ToolCall",
    "Usage",
    "UsageError",
    "Wait",
    "flow",
    "tool",
]

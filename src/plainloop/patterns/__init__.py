"""Ways for agents to work together. Each uses the public API alone: copy one, and change it."""

from plainloop.patterns.debating import debate
from plainloop.patterns.escalating import escalate
from plainloop.patterns.piping import pipeline
from plainloop.patterns.planning import Plan, Task, plan_and_execute
from plainloop.patterns.retrying import retry
from plainloop.patterns.routing import router

__all__ = ["Plan", "Task", "debate", "escalate", "pipeline", "plan_and_execute", "retry", "router"]

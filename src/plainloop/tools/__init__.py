"""Built-in tools. An agent has only those that you give it."""

from plainloop.tools.arithmetic import calculate
from plainloop.tools.clock import get_current_time
from plainloop.tools.memory import Memory
from plainloop.tools.weather import get_weather

__all__ = ["Memory", "calculate", "get_current_time", "get_weather"]

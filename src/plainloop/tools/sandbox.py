"""Model-written Python, run by Monty in a process of its own."""

import asyncio
import io
import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from plainloop.core.conversation import Content
from plainloop.core.text import Json, parse_json, shorten
from plainloop.runtime.invoke import Failure
from plainloop.runtime.scope import CallScope
from plainloop.runtime.threads import on_thread
from plainloop.teams.subcalls import Subcalls
from plainloop.tool import Tool
from plainloop.typed.content import to_content

if TYPE_CHECKING:
    from pydantic_monty import AsyncFunctionSnapshot, AsyncMontySession, ExternalResult

MAX_PRINTED = 1_000_000  # characters


def python_name(tool: str) -> str:
    return re.sub(r"-|^(?=\d)", "_", tool)


@dataclass
class Sandbox:
    """One run of some code. It has no files, network or environment: only the tools."""

    scope: CallScope
    tools: Mapping[str, Tool]  # by their names in Python
    seconds: float
    memory: int  # in bytes
    printed: io.StringIO = field(default_factory=io.StringIO)

    async def evaluate(self, code: str, inputs: Json) -> Content:
        """The value of its last line. Whatever goes wrong is a Failure, with what was printed."""
        from pydantic_monty import AsyncMonty, MontyError

        call = self.scope.call
        self._subcalls = Subcalls(self.scope)
        try:
            async with (
                AsyncMonty(max_processes=1) as pool,
                pool.checkout(
                    limits={
                        "max_feed_duration_secs": self.seconds,
                        "max_total_sleep_secs": self.seconds,
                        "max_memory": self.memory,
                        "max_suspensions": 20_000,
                    },
                    # Run again after a crash or an approval, it must take the same path.
                    os_policy={
                        "datetime": datetime.fromtimestamp(call.started_at, UTC),
                        "random_start": {"seed": f"{call.id} {call.started_at}"},
                    },
                ) as session,
                asyncio.timeout(None) as self._flooding,
            ):
                self._confine(session.worker_pid)
                value = await self._drive(session, code, inputs)
            content: Content = await on_thread(lambda: to_content(value))
            return content
        except TimeoutError:
            problem = Failure(f"Stopped: it printed over {MAX_PRINTED:,} characters.")
        except MontyError as error:
            problem = Failure(error.display() if hasattr(error, "display") else str(error))
        except ValueError as error:
            problem = Failure(f"Stopped at a value that cannot be passed on: {error}.")
        except Failure as error:
            problem = error
        raise Failure(self.printed.getvalue() + problem.content.text, problem.status)

    async def _drive(self, session: "AsyncMontySession", code: str, inputs: Json) -> Any:
        from pydantic_monty import AsyncFunctionSnapshot, MontyComplete

        # These only make each name a function. Calls of them come back here as snapshots.
        names = {name: _named(name) for name in self.tools}
        step = await session.feed_start(
            code, inputs=inputs, external_lookup=names, print_callback=self._print
        )
        while not isinstance(step, MontyComplete):
            if isinstance(step, AsyncFunctionSnapshot) and not step.is_os_function:
                step = await step.resume(await self._call(step))
            else:
                step = await step.resume_auto()
        return step.output

    async def _call(self, asked: "AsyncFunctionSnapshot") -> "ExternalResult":
        name = str(asked.function_name)
        if not (tool := self.tools.get(name)):
            return {"exception": NameError(f"name {name!r} is not defined")}
        positional = dict(zip(tool.parameters["properties"], asked.args, strict=False))
        if len(positional) < len(asked.args) or positional.keys() & asked.kwargs.keys():
            return {"exception": TypeError(f"give the arguments of {name}() by name, once each")}
        given = positional | asked.kwargs
        arguments = await on_thread(lambda: parse_json(to_content(given).text))
        call = await self._subcalls.call(tool.name, arguments)
        if call.status != "ok" or call.withheld:
            return {"exception": RuntimeError(f"{name}: {shorten(call.result.text, 2000)}")}
        with suppress(ValueError):
            if call.result.structured:
                return {"return_value": json.loads(call.result.text or "null")}
        return {"return_value": call.result.text}

    def _print(self, stream: str, text: str) -> None:
        room = MAX_PRINTED - self.printed.tell()
        self.printed.write(text[:room])
        if len(text) > room and not self._flooding.expired():
            self._flooding.reschedule(0)

    def _confine(self, pid: int | None) -> None:
        """The kernel's limits stand behind the interpreter's own. Only Linux can set them so."""
        import psutil

        if pid and hasattr(psutil.Process, "rlimit"):
            for limit, value in (
                (psutil.RLIMIT_CPU, math.ceil(self.seconds) + 5),
                (psutil.RLIMIT_DATA, 4 * self.memory + 2**31),
                (psutil.RLIMIT_FSIZE, 0),
                (psutil.RLIMIT_CORE, 0),
            ):
                with suppress(psutil.AccessDenied):  # it is already lower
                    psutil.Process(pid).rlimit(limit, (value, value))


def _named(name: str) -> Any:
    def function() -> None: ...

    function.__name__ = name
    return function

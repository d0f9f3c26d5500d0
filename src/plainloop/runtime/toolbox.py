"""An agent's tools: all that a session can call, and those that its requests list."""

import asyncio
import copy
import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping

from plainloop.core import prompts
from plainloop.core.state import State
from plainloop.errors import UsageError
from plainloop.runtime.catalogue import Catalogue
from plainloop.runtime.reader import reader
from plainloop.runtime.scope import Offer, Toolkit
from plainloop.tool import Tool, ToolLike, collect

_FINDERS = prompts.SEARCHER, prompts.CALLER


class Toolbox:
    """Adding or removing gives a new one, so a run that is under way keeps its tools."""

    def __init__(
        self,
        limit: int | None,
        own: Mapping[str, Tool] = {},
        toolkits: Iterable[Toolkit] = (),
        removed: Iterable[str] = (),
    ) -> None:
        self.toolkits = list(dict.fromkeys(toolkits))
        self._limit, self._own, self._removed = limit, dict(own), set(removed)
        self.connected = not any(kit._remote for kit in self.toolkits)
        self._arrange({})

    def adding(self, given: Iterable[ToolLike]) -> "Toolbox":
        if not isinstance(given, Iterable):
            raise UsageError("tools must be a list, as in tools=[function].")
        given = [given] if isinstance(given, Toolkit) else list(given)
        kits = [item for item in given if isinstance(item, Toolkit)]
        local = (item for item in given if not (isinstance(item, Toolkit) and item._remote))
        own = collect([*self._own.values(), *local])
        return Toolbox(self._limit, own, [*self.toolkits, *kits], self._removed)

    def without(self, given: Iterable[str | ToolLike]) -> "Toolbox":
        names, kits = set[str](), list(self.toolkits)
        for item in given:
            if isinstance(item, Toolkit) and item in kits:
                kits.remove(item)
                names |= {name for name, tool in self._own.items() if tool in item._tools}
            else:
                names |= {item} if isinstance(item, str) else collect([item]).keys()
        if self.connected and (unknown := names - self.tools.keys()):
            raise UsageError(f"This agent has no tool {unknown.pop()}.")
        own = {name: tool for name, tool in self._own.items() if name not in names}
        kits = [kit for kit in kits if kit._remote or set(kit._tools) & set(own.values())]
        return Toolbox(self._limit, own, kits, self._removed | (names - self._own.keys()))

    async def connect(self) -> None:
        """Ask any servers for their tools. It is done once, so every request lists the same."""
        if not self.connected:
            listed = await asyncio.gather(*(kit._offers() for kit in self.toolkits))
            if not self.connected:
                remote = named([offer for offers in listed for offer in offers], self._own)
                self._arrange({k: tool for k, tool in remote.items() if k not in self._removed})
                self.connected = True

    def _arrange(self, remote: dict[str, Tool]) -> None:
        """Past the limit, servers' tools are held back first, and built-in ones never."""
        self.tools = self._listed = self._own | remote
        self.holds_back = False
        if self._limit is None or len(self.tools) <= self._limit or self.tools.keys() & _FINDERS:
            return
        few = len(self._own) <= self._limit
        listed = {name: tool for name, tool in self._own.items() if few or tool._power}
        if held := [tool for name, tool in self.tools.items() if name not in listed]:
            finders = Catalogue(held).tools
            self.tools, self._listed, self.holds_back = self.tools | finders, listed | finders, True

    def callable(self, state: State) -> dict[str, Tool]:
        return self._for_session(self.tools, state)

    def listed(self, state: State) -> dict[str, Tool]:
        return self._for_session(self._listed, state)

    def _for_session(self, tools: dict[str, Tool], state: State) -> dict[str, Tool]:
        """An agent with no tools gets no reader either: its model may not take any."""
        extra = [tool for kit in self.toolkits for tool in kit._defined(state)]
        extra += [reader()] if state.stored and tools else []
        return tools | {t.name: t for t in extra if t.name not in self.tools} if extra else tools


def named(offers: list[Offer], taken: Iterable[str]) -> dict[str, Tool]:
    """Servers' tools, under names that are valid, unique, and the same on every start.

    Where a name is wanted twice, no server gets it: each has its own name put in front.
    """
    used, tools = {*taken, *prompts.OWN_TOOLS}, list[Tool]()
    wanted = Counter([*used, *(_portable(offer.name) for offer in offers)])
    for offer in offers:
        if wanted[name := _portable(offer.name)] > 1:
            number, name = 1, _portable(f"{offer.server}_{offer.name}")
            while name in used or name in wanted:
                name = _portable(f"{offer.server}{(number := number + 1)}_{offer.name}")
        used.add(name)
        tools.append(tool := copy.copy(offer.tool))
        tool.name = name
    return collect(tools)


def _portable(name: str) -> str:
    plain = re.sub(r"[^a-zA-Z0-9_-]", "_", name)
    if len(plain) <= 64 and name.isascii() and name:
        return plain
    return f"{plain[:55]}_{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"

"""An agent's tools, as its functions, toolkits and servers give them."""

import asyncio
import copy
import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from plainloop.core import prompts
from plainloop.errors import UsageError
from plainloop.tool import Tool, ToolLike, collect


class Offer(NamedTuple):
    """A server's tool. Its name there may be one that no provider takes, or that is in use."""

    server: str
    name: str
    tool: Tool


class Toolkit:
    """Built-in tools that belong together. One that is also an Extension takes part in the run."""

    _tools: Sequence[Tool] = ()
    _remote = False  # its tools are known only once `_offers` has been asked

    def __iter__(self) -> Iterator[Tool]:
        return iter(self._tools)

    async def _offers(self) -> list[Offer]:
        return []


class Toolbox:
    """Adding or removing gives a new one, so a run that is under way keeps its tools."""

    def __init__(
        self,
        own: Mapping[str, Tool] = {},
        toolkits: Iterable[Toolkit] = (),
        removed: Iterable[str] = (),
    ) -> None:
        self.toolkits = list(dict.fromkeys(toolkits))
        self.connected = not any(kit._remote for kit in self.toolkits)
        self.tools = dict(own)  # with the servers' too, once it is connected
        self._own = dict(own)
        self._removed = set(removed)  # of the servers' tools

    def adding(self, given: Iterable[ToolLike]) -> "Toolbox":
        if not isinstance(given, Iterable):
            raise UsageError("tools must be a list, as in tools=[function].")
        given = [given] if isinstance(given, Toolkit) else list(given)
        kits = [item for item in given if isinstance(item, Toolkit)]
        local = (item for item in given if not (isinstance(item, Toolkit) and item._remote))
        own = collect([*self._own.values(), *local])
        return Toolbox(own, [*self.toolkits, *kits], self._removed)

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
        return Toolbox(own, kits, self._removed | (names - self._own.keys()))

    async def connect(self) -> None:
        """Ask any servers for their tools. It is done once, so every request lists the same."""
        if self.connected:
            return
        listed = await asyncio.gather(*(kit._offers() for kit in self.toolkits))
        if self.connected:  # by another run, meanwhile
            return
        remote = named([offer for offers in listed for offer in offers], self._own)
        for tool in remote.values():
            tool._from_server = True
        self.tools = self._own | {k: tool for k, tool in remote.items() if k not in self._removed}
        self.connected = True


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

"""The tool calls of a Chat Completions reply, put together from the pieces of its stream.

Servers omit, repeat, reuse and change both index and id, so neither alone names a call. Pieces are
first gathered into parts, each with at most one set of arguments. When the reply is over, each part
is found to be a call of its own, or more of an earlier one.
"""

import json
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from plainloop.core.text import Json
from plainloop.providers.wire import as_text


class UnclearCalls(Exception):
    """The pieces can be read in more than one way, and a guess could run the wrong call."""


@dataclass
class Part:
    number: int  # in the order of arrival
    index: int | None
    name: str
    is_announced: bool  # it began with a name, as a new call does
    ids: list[str] = field(default_factory=list)
    pieces: list[str] = field(default_factory=list)
    signature: Any = None

    @property
    def id(self) -> str:
        return self.ids[0] if self.ids else ""

    @property
    def arguments(self) -> str:
        joined = "".join(self.pieces)
        if len(self.pieces) < 2 or _parsed(joined) is not None:
            return joined
        *earlier, last = self.pieces
        began_again = last.startswith("".join(earlier)) or all(map(last.startswith, earlier))
        return last if began_again else joined

    @property
    def value(self) -> Any:
        return _parsed(self.arguments)

    @property
    def is_blank(self) -> bool:
        return not any(piece.strip() for piece in self.pieces)

    @property
    def is_complete(self) -> bool:
        # Looking at the end first saves parsing long arguments again for each piece.
        last = next((piece for piece in reversed(self.pieces) if piece.strip()), "")
        return last.rstrip().endswith("}") and _parsed("".join(self.pieces)) is not None

    @property
    def is_unfinished(self) -> bool:
        return not self.is_blank and not self.is_complete


class _Labels:
    """The last part with each index and id, so that a piece finds its own without a search."""

    def __init__(self) -> None:
        self._last: dict[tuple[int | None, str], Part] = {}  # None is any index, and "" any id

    def add(self, part: Part, ids: list[str]) -> None:
        for label in product((part.index, None), ("", *ids)):
            if self._last.get(label, part).number <= part.number:
                self._last[label] = part

    def nearest(self, index: int | None, call_id: str) -> Part | None:
        """The last one under this index, and if any of them has this id, the last of those."""
        return self._last.get((index, call_id)) or self._last.get((index, ""))

    def with_id(self, call_id: str) -> Part | None:
        return self._last.get((None, call_id))


class StreamedCalls:
    def __init__(self) -> None:
        self.parts: list[Part] = []
        self._labels = _Labels()
        self._indexes: set[int | None] = set()
        self._maybe_open: dict[int, Part] = {}  # by number. All the others are complete.
        self._ids_change = False  # this server has given one call several ids

    def add(self, delta: Json) -> None:
        function = delta.get("function") or {}
        call_id, name = str(delta.get("id") or ""), str(function.get("name") or "")
        piece = as_text(function.get("arguments"))
        part = self._part_for(delta.get("index"), call_id, name, piece)
        if call_id and call_id not in part.ids:
            self._ids_change |= bool(part.ids)
            part.ids.append(call_id)
            self._labels.add(part, [call_id])
        if part.pieces and _opens_object(piece) and part.is_complete:
            part.pieces.clear()  # an empty `{}`, which only held the place of these arguments
        if piece:
            part.pieces.append(piece)
        self._maybe_open[part.number] = part
        part.name = part.name or name
        part.signature = delta.get("extra_content") or part.signature

    def finish(self) -> list[Part]:
        """One part for each call."""
        if len(self.parts) < 2:
            return self.parts
        calls: list[Part] = []
        labels = _Labels()
        for part in self.parts:
            earlier = labels.nearest(part.index, part.id)
            if earlier and self._merge(earlier, part):
                labels.add(earlier, part.ids)
            else:
                calls.append(part)
                labels.add(part, part.ids)
        has_stray_arguments = any(call.pieces and not call.name for call in calls)
        if has_stray_arguments and any(call.name and not call.value for call in calls):
            raise UnclearCalls
        return calls

    def _part_for(self, index: int | None, call_id: str, name: str, piece: str) -> Part:
        last = self._labels.nearest(index, call_id)
        if not last and call_id and not name:  # the index has changed, and the id has not
            last = self._labels.with_id(call_id)
        if not last or (name and _announces_another(last, call_id, name, piece)):
            return self._new_part(index, name, [], is_announced=bool(name))
        if _opens_object(piece) and last.is_complete and last.value != {}:
            return self._new_part(last.index, last.name, last.ids[:], is_announced=False)
        if piece and not (call_id or name) and index is None and self._several_are_open():
            return self._new_part(index, "", [], is_announced=False)  # it could be any one's
        return last

    def _new_part(
        self, index: int | None, name: str, ids: list[str], *, is_announced: bool
    ) -> Part:
        part = Part(len(self.parts), index, name, is_announced, ids)
        self.parts.append(part)
        self._labels.add(part, ids)
        self._indexes.add(index)
        return part

    def _several_are_open(self) -> bool:
        """Under different indexes, so that their pieces could come in any order."""
        if len(self._indexes) < 2:
            return False
        still_open = [part for part in self._maybe_open.values() if not part.is_complete]
        self._maybe_open = {part.number: part for part in still_open}
        return len({part.index for part in still_open}) > 1

    def _merge(self, call: Part, part: Part) -> bool:
        """Put the part into the call, unless it is a call of its own."""
        if not part.name:
            return False
        if part.name == call.name:
            if not self._is_more_of(call, part):
                return False
        elif call.is_blank and not self._ids_differ(call, part):
            is_whole_name = part.name.startswith(call.name)
            call.name = part.name if is_whole_name else call.name + part.name
        elif part.is_blank and self._is_labelled_as(call, part):
            raise UnclearCalls  # a call with no arguments, or the late end of a name
        else:
            return False
        if not call.value and not part.is_blank:
            call.pieces = part.pieces
        call.ids += part.ids
        call.signature = call.signature or part.signature
        return True

    def _is_more_of(self, call: Part, part: Part) -> bool:
        """For two parts with one name."""
        if self._ids_differ(call, part) and part.index is None:
            return False  # with no index, the ids are all that there is to go by
        if call.is_unfinished or part.is_unfinished:
            raise UnclearCalls  # they may be one set of arguments, cut in the wrong place
        if part.is_blank and not self._ids_differ(call, part):
            return True
        if call.value and part.value and call.value != part.value:
            if not part.is_announced:
                raise UnclearCalls  # one call, with two sets of arguments
            return False
        # What is left is a repeat, or arguments beside an empty `{}`. Only a label can settle it.
        if not self._is_labelled_as(call, part):
            raise UnclearCalls
        return True

    def _is_labelled_as(self, call: Part, part: Part) -> bool:
        if not part.is_announced:
            return True
        return bool(call.ids) and not self._ids_differ(call, part)

    def _ids_differ(self, call: Part, part: Part) -> bool:
        if self._ids_change and part.index is not None:
            return False  # then they say nothing, and the index decides
        return bool(call.ids and part.ids) and part.id not in call.ids


def _announces_another(part: Part, call_id: str, name: str, piece: str) -> bool:
    """Whether a piece with a name begins a new part. Some servers put the name on every piece."""
    if not part.name:
        return False
    if name != part.name or part.is_complete:
        return True
    goes_on = piece and part.is_unfinished and not _opens_object(piece)
    has_new_id = bool(call_id and part.ids) and call_id not in part.ids
    ids_change = len(part.ids) > 1
    return has_new_id and not (goes_on or ids_change)


def _opens_object(piece: str) -> bool:
    return piece.lstrip().startswith("{")


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None

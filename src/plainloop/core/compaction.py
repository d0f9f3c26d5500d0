"""How a history is made to fit: in one large step, so that the prompt cache is rarely lost.

A cut falls only between rounds, and a round holds a reply together with all of its results.
"""

import math
from dataclasses import replace

from plainloop.core.events import Content, Reply
from plainloop.core.state import State
from plainloop.core.text import estimate_tokens
from plainloop.core.visible import INSTRUCTIONS, TOOLS, Visible, weigh

MAX_SUMMARY = 2000  # tokens
_READER = 150  # tokens in the definition of the tool that reads stored text


class Planner:
    """Views of one state that fit one limit. Shares are of the room that can be freed at all."""

    def __init__(self, state: State, limit: int) -> None:
        self.state, self.history, self.scale = state, state.history, state.size.scale
        self.limit = limit / self.scale  # from here on, sizes are plain estimates
        self.reader = _READER * bool(state.setup["tools"] and not state.stored)
        parts = state.size.parts
        self.fixed = parts[INSTRUCTIONS] + parts[TOOLS] + self.reader + self._weight(state.run.at)
        self.free = max(0.0, self.limit - self.fixed)
        self.rounds = [
            index
            for index in range(state.view.start, len(self.history))
            if not isinstance(self.history[index], list)
        ]
        # The user's words come before everything else, as long as they leave room to work.
        latest = range(self._latest(state.view, 0), len(self.history))
        words = sum(map(self._weight, self._words(latest.start)))
        needed = sum(self._weight(index) for index in latest if index != state.run.at)
        self.words_fit = words <= min(self.free * 0.75, self.free * 0.85 - needed)
        if self.words_fit:
            self.fixed, self.free = self.fixed + words, self.free - words
        self.summary_tokens = int(min(self.free / 8, MAX_SUMMARY))

    def plan(self, *, gently: bool = False) -> Visible:
        """Stub old results, and drop old rounds if that is not enough. Gently is only just."""
        view = self.state.view
        recent, goal = (1 / 2, 1.0) if gently else (1 / 8, 1 / 2)
        view = replace(view, stubs=max(view.stubs, self._latest(view, recent)))
        if self._size(view) <= self._share(goal):
            return view
        return self._fit(view, self._latest(view, max(recent, 1 / 4)))

    def window(self) -> Visible:
        view = self.state.view
        return self._fit(view, self._latest(view, 1 / 3))

    def cut(self, drop: int, stub: int) -> Visible:
        """The first `drop` rounds left out and the first `stub` stubbed, and more if need be."""
        view, starts = self.state.view, self._starts()
        stubs = [*self.rounds, len(self.history)][min(stub, len(self.rounds))]
        view = replace(view, stubs=max(view.stubs, stubs))
        return self._fit(view, starts[min(drop, len(starts) - 1)])

    def tokens(self, view: Visible) -> int:
        """The size of a request in that view, as the provider would count it."""
        return round(self._size(view) * self.scale)

    def _fit(self, view: Visible, earliest: int) -> Visible:
        """The first view from there on that fits, or else the smallest."""
        if self._size(first := self._dropping(view, earliest)) <= self.limit:
            return first
        tried = [first]
        earliest = max(earliest, self._latest(view, 1 / 4))
        for start in (start for start in self._starts() if start >= earliest):
            for stubs in (view.stubs, len(self.history)):
                tried.append(self._dropping(replace(view, stubs=stubs), start))
                if self._size(tried[-1]) <= self.limit:
                    return tried[-1]
        return min(tried, key=self._size)

    def _starts(self) -> list[int]:
        """Where a view may start. A last message that the model has yet to read always stays."""
        unread = self.rounds and isinstance(self.history[-1], Content)
        return self.rounds if unread else [*self.rounds, len(self.history)]

    def _latest(self, view: Visible, share: float) -> int:
        """Where the newest rounds that fit in this share begin: never after the latest reply."""
        at, room = self.state.run.at, self.free * share
        start, needed = len(self.history), True
        for index in reversed(self.rounds):
            room -= sum(self._weight(i, view) for i in range(index, start) if i != at)
            if room < 0 and not needed:
                break
            start = index
            needed &= index != at and not isinstance(self.history[index], Reply)
        return start

    def _words(self, before: int) -> list[int]:
        """The user's earlier messages that are still in view, and this run's memories."""
        view, at = self.state.view, self.state.run.at
        return [
            index
            for index in (*view.keep, *range(view.start, before))
            if isinstance(item := self.history[index], Content)
            and (item.role == "user" or (item.role == "memory" and index > at))
            and index != at
        ]

    def _dropping(self, view: Visible, start: int) -> Visible:
        """With the rounds before `start` left out, and the user's words kept as far as they fit."""
        at, words = self.state.run.at, self._words(start)
        view = replace(view, start=start, keep=(at,) if at < start else ())
        # Once they no longer all fit, many go at once, or every step would need a compaction.
        room = math.inf if self.words_fit else self._share(0.6) - self._size(view)
        keep = list(view.keep)
        for index in words[:1] + words[:0:-1]:  # the first often holds the standing orders
            if (weight := self._weight(index)) <= room:
                keep.append(index)
                room -= weight
        return replace(view, keep=tuple(sorted(keep)))

    def _share(self, share: float) -> float:
        return self.fixed + self.free * share

    def _size(self, view: Visible) -> float:
        size = self.state.size.under(view, self.history).estimate + self.reader
        if view.start > self.state.view.start:  # its summary is yet to be written
            size += self.summary_tokens - estimate_tokens(view.summary) + 8
        return size

    def _weight(self, index: int, view: Visible = Visible()) -> int:
        return sum(tokens for _, tokens in weigh(self.history[index], stubbed=index < view.stubs))

"""The part of `apply` and of rendering that follows images which a provider has refused.

The policy is in extensions/images.py. Frozen: it decides what later requests hold.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from plainloop.core.conversation import Content, Reply
from plainloop.core.records import ImagesRefusedData

if TYPE_CHECKING:
    from plainloop.core.state import State


class RefusedImages(NamedTuple):
    """Those in `history[start:stop]`. Any other model is still sent them."""

    origin: tuple[str, ...]
    start: int
    stop: int
    note: str
    is_proved: bool = False  # a request without them has been taken


def refused(state: "State", data: ImagesRefusedData) -> None:
    start = data["start"]
    refusal = RefusedImages(state.model.origin, start, len(state.history), data["note"])
    state.refused_images += (refusal,)
    if any(isinstance(item, Reply) for item in state.history[start:]):
        state.last_break = len(state.history)


def request_taken(state: "State") -> None:
    if state.refused_images:
        state.refused_images = tuple(
            one._replace(is_proved=True) if one.origin == state.model.origin else one
            for one in state.refused_images
        )


def run_ended(state: "State") -> None:
    """If no request was taken without them either, they were not the cause, and come back."""
    state.refused_images = tuple(one for one in state.refused_images if one.is_proved)


def unless_refused(state: "State", content: Content, index: int) -> Content:
    if content.images:
        for refusal in state.refused_images:
            if refusal.origin == state.model.origin and refusal.start <= index < refusal.stop:
                return replace(content, text=f"{content.text}\n{refusal.note}", images=[])
    return content

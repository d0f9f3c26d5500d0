"""Images and files that come with a flow's input.

The flow's code gets the text, with a mark such as `[image 1]` in the place of each. A step whose
text still has a mark gets them. So a flow that was written for text needs no change.
"""

from dataclasses import replace
from typing import Any

from plainloop.core.conversation import Content
from plainloop.errors import UsageError
from plainloop.typed.content import Attached, TooLarge, is_media, to_content


def in_input(input: Any, kind: Any) -> Content | None:
    """None if it has none, or if the flow takes something other than text."""
    if isinstance(input, Content):
        return input
    parts = input if isinstance(input, list) else [input]
    if kind not in (str, Any) or not any(map(is_media, parts)):
        return None
    if kind is Any and not isinstance(input, list | Attached):
        return None  # bytes alone are a value that it can store
    if not all(isinstance(part, str) or is_media(part) for part in parts):
        return None
    try:
        return to_content(*parts)
    except TooLarge as error:
        raise UsageError(f"The input is too large: {error}.") from None


def handed_on(attached: Content | None, text: Any) -> Any:
    """The input of a step's agent or flow."""
    if not (attached and isinstance(text, str)):
        return text
    marks = [f"[image {n}]" for n, _ in enumerate(attached.images, 1)]
    marks += [f"[file {n}]" for n, _ in enumerate(attached.files, 1)]
    return replace(attached, text=text) if any(mark in text for mark in marks) else text

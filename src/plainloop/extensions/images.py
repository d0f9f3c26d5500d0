"""An image that the provider refuses gives way to a note, so that the session can go on.

An error seldom says which image it means. So those that this model has not yet taken go first,
and the earlier ones only if it still complains of an image.
"""

import re
from collections.abc import Iterator

from plainloop.core.conversation import Content, Reply
from plainloop.core.images import unless_refused
from plainloop.core.records import ImagesRefusedData, ReplyData
from plainloop.core.state import State
from plainloop.core.text import estimate_tokens, shorten
from plainloop.core.visible import shown
from plainloop.errors import ModelError
from plainloop.providers.failures import StaleThinking
from plainloop.runtime.active import ActiveRun
from plainloop.runtime.ask import Request
from plainloop.runtime.extension import Extension, Proceed

_OF_IMAGES = r"(?i)image|\bvision|multi-?modal|pixel|图片|图像"


class Images(Extension):
    """Leaves out an image that the provider refuses, and tells the model and the caller why."""

    async def _around_request(
        self, active: ActiveRun, request: Request, proceed: Proceed
    ) -> ReplyData | None:
        state = active.state
        if request.is_summary or not (state.has_images and state.model.images):
            return await proceed(request)
        try:
            return await proceed(request)
        except ModelError as error:
            said = str(error).partition(": ")[2] or str(error)  # without the model's name
            start = _first_suspect(state, error, said)
            if start is None:
                raise
        note = state.prompts.image_refused.format(detail=shorten(said, 300))
        active.journal.add("images_refused", ImagesRefusedData(start=start, note=note))
        await active.journal.warn(
            "images",
            f"An image was left out, after {request.model.spec} refused a request with it: {said} "
            "If this model reads only text, give it images=False.",
        )
        return None


def _first_suspect(state: State, error: ModelError, said: str) -> int | None:
    is_of_images = bool(re.search(_OF_IMAGES, said))
    if not _could_be_an_image(error, said, is_of_images):
        return None
    sent = _sizes_of_images(state)
    if error.status == 413 and not is_of_images and sum(sent.values()) < _text_size(state) / 3:
        return None  # leaving them out would hardly make it smaller
    taken_up_to = _last_own_reply(state)
    if new := [index for index in sent if index > taken_up_to]:
        return new[0]
    if sent and (is_of_images or error.status == 413):
        return min(sent)
    return None


def _could_be_an_image(error: ModelError, said: str, is_of_images: bool) -> bool:
    """A model that reads only text often answers with a bare "invalid parameter"."""
    if isinstance(error, StaleThinking):
        return False
    match error.kind:
        case "request":
            return is_of_images or error.status in (None, 400, 415, 422)
        case "overflow":  # of bytes or pixels, and not of tokens
            return (is_of_images or error.status == 413) and "token" not in said.lower()
        case "server":  # llama.cpp says so with 500, and the others speak of the server's load
            return is_of_images and error.status in (None, 500)
    return False


def _text_size(state: State) -> int:
    """In bytes, roughly."""
    return 4 * sum(
        estimate_tokens(content.text) for _, contents in _sent(state) for content in contents
    )


def _sizes_of_images(state: State) -> dict[int, int]:
    """The bytes of image in the last request, by their position in the history."""
    sizes = {
        index: sum(len(image["data"]) for content in contents for image in content.images)
        for index, contents in _sent(state)
    }
    return {index: size for index, size in sizes.items() if size}


def _sent(state: State) -> Iterator[tuple[int, list[Content]]]:
    visible = state.visible
    for index in (*visible.keep, *range(visible.start, len(state.history))):
        item = state.history[index]
        if isinstance(item, Reply):
            continue
        if isinstance(item, Content):
            contents = [item]
        else:
            contents = [shown(call, state.prompts, stubbed=index < visible.stubs) for call in item]
        yield index, [unless_refused(state, content, index) for content in contents]


def _last_own_reply(state: State) -> int:
    for index in reversed(range(state.visible.start, len(state.history))):
        item = state.history[index]
        if isinstance(item, Reply) and item.origin == state.model.origin:
            return index
    return -1

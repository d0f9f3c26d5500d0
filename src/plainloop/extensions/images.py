"""An image that the provider refuses gives way to a note, so that the session can go on.

An error seldom says which image it means. So those that this model has not yet taken go first,
and the earlier ones only if it still complains of an image.
"""

import re
from collections.abc import Iterator
from functools import partial

from plainloop.core.conversation import Content, Reply
from plainloop.core.images import unless_refused
from plainloop.core.records import ImagesRefusedData, ReplyData
from plainloop.core.state import State
from plainloop.core.text import estimate_tokens, shorten
from plainloop.core.visible import shown
from plainloop.errors import ModelError
from plainloop.extensions import pdfs
from plainloop.extensions.refusals import OF_IMAGES, could_be_media, last_own_reply, words_of
from plainloop.runtime.active import ActiveRun
from plainloop.runtime.ask import Request
from plainloop.runtime.extension import Extension, Proceed


class Images(Extension):
    """Leaves out an image that the provider refuses, and gives a refused PDF's text instead."""

    async def _around_request(
        self, active: ActiveRun, request: Request, proceed: Proceed
    ) -> ReplyData | None:
        state = active.state
        if state.has_files and not request.is_summary:
            proceed = partial(pdfs.caught, active, proceed=proceed)
        if request.is_summary or not (state.has_images and state.model.images):
            return await proceed(request)
        try:
            return await proceed(request)
        except ModelError as error:
            said = words_of(error)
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
    is_of_images = bool(re.search(OF_IMAGES, said))
    if not could_be_media(error, said, is_named=is_of_images):
        return None
    sent = _sizes_of_images(state)
    if error.status == 413 and not is_of_images and sum(sent.values()) < _text_size(state) / 3:
        return None  # leaving them out would hardly make it smaller
    taken_up_to = last_own_reply(state)
    if new := [index for index in sent if index > taken_up_to]:
        return new[0]
    if sent and (is_of_images or error.status == 413):
        return min(sent)
    return None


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

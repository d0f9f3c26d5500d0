"""A PDF that the provider refuses gives way to its text. The Images extension does this too.

As with images, those that this model has not yet taken go first, and the earlier ones only if it
still complains of a PDF.
"""

import re

from plainloop.core import files
from plainloop.core.conversation import Content
from plainloop.core.records import PdfsRefusedData, ReplyData
from plainloop.core.state import State
from plainloop.errors import ModelError
from plainloop.extensions.refusals import OF_IMAGES, could_be_media, last_own_reply, words_of
from plainloop.runtime.active import ActiveRun
from plainloop.runtime.ask import Request
from plainloop.runtime.extension import Proceed

_OF_PDFS = r"(?i)pdf|document|(?<![a-z])(file|page)|文件|文档"


async def caught(active: ActiveRun, request: Request, proceed: Proceed) -> ReplyData | None:
    try:
        return await proceed(request)
    except ModelError as error:
        said = words_of(error)
        start = _first_suspect(active.state, error, said)
        if start is None:
            raise
    active.journal.add("pdfs_refused", PdfsRefusedData(start=start))
    await active.journal.warn(
        "pdfs",
        f"A PDF gave way to its text, after {request.model.spec} refused a request with it: {said} "
        "If this model takes no PDFs, give it pdfs=False.",
    )
    return None


def _first_suspect(state: State, error: ModelError, said: str) -> int | None:
    is_of_pdfs = bool(re.search(_OF_PDFS, said))
    if state.has_images and re.search(OF_IMAGES, said) and not is_of_pdfs:
        return None
    sent = [place.position for place in files.in_view(state) if place.file["as_pdf"]]
    taken_up_to = last_own_reply(state)
    new = [position for position in sent if position > taken_up_to]
    # Compaction cannot shrink the run's own messages, but a PDF takes far fewer tokens as text.
    if error.kind == "overflow" and any(_is_message_of_run(state, position) for position in new):
        return new[0]
    if not could_be_media(error, said, is_named=is_of_pdfs):
        return None
    if new:
        return new[0]
    if sent and (is_of_pdfs or error.status == 413):
        return sent[0]
    return None


def _is_message_of_run(state: State, position: int) -> bool:
    """Its first, or one that steers it."""
    return position >= state.run.message_at and isinstance(state.history[position], Content)

"""The pages of a PDF, by pypdf.

It runs in a process of its own. A small file can take hours or gigabytes to read, and a thread
could neither be stopped nor be kept from slowing the event loop.
"""

import asyncio
import importlib.util
import json
import sys
from contextlib import nullcontext, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

from plainloop.connections import for_this_loop
from plainloop.core.text import clean_text
from plainloop.errors import needs_extra
from plainloop.typed.content import MAX_TEXT

MAX_PAGES = 1000
MAX_SECONDS = 60
MAX_MEMORY = 2**30
NO_EXTRA = needs_extra("Reading a PDF's text", "documents")

_AT_A_TIME = 4
_PROGRAM = str(Path(__file__).with_name("pdf_process.py"))
_PROBLEMS = {
    "encrypted": "It is encrypted. Save a copy that needs no password.",
    "damaged": "It is damaged, or is not a PDF.",
    "pages": f"It is too large: it is over the limit of {MAX_PAGES:,} pages.",
    "characters": f"It is too large: its text is over the limit of {MAX_TEXT:,} characters.",
    "effort": "It is too large: reading it takes too much time or memory.",
    "extra": needs_extra("Its encryption or compression", "documents"),
}


class Unreadable(Exception):
    """Its message says why in whole sentences, and does not name the file."""


def can_be_read() -> bool:
    return importlib.util.find_spec("pypdf") is not None


async def count_pages(data: bytes) -> int:
    """Raises Unreadable."""
    return len(await _read(data, wants_text=False))


async def text_by_page(data: bytes) -> list[str]:
    """A page that is only a picture has an empty text. Raises Unreadable."""
    return [clean_text(page) for page in await _read(data, wants_text=True)]


async def _read(data: bytes, *, wants_text: bool) -> list[str]:
    if not can_be_read():
        raise Unreadable(NO_EXTRA)
    job = {
        "wants_text": wants_text,
        "pages": MAX_PAGES,
        "characters": MAX_TEXT,
        "seconds": MAX_SECONDS,
        "memory": MAX_MEMORY,
    }
    async with await for_this_loop("pdfs", lambda: nullcontext(asyncio.Semaphore(_AT_A_TIME))):
        try:
            found = json.loads(await _run(json.dumps(job), data))
        except TimeoutError:
            raise Unreadable(_PROBLEMS["effort"]) from None
        except (OSError, ValueError):
            raise Unreadable("The process that reads PDFs failed.") from None
    if "problem" in found:
        raise Unreadable(_PROBLEMS[found["problem"]])
    return list(found["pages"])


async def _run(job: str, data: bytes) -> bytes:
    # With -P, the program's neighbours cannot pass for modules of the standard library.
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", _PROGRAM, job, stdin=PIPE, stdout=PIPE, stderr=DEVNULL
    )
    try:
        async with asyncio.timeout(MAX_SECONDS):
            printed, _ = await process.communicate(data)
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()  # which closes its pipes
    return printed

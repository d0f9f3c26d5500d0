"""A file's bytes as the journal keeps them. core/files.py says what a model is then shown."""

import base64
import hashlib
import re

from plainloop.core.files import PDF, takes_pdf
from plainloop.core.settings import Settings
from plainloop.core.text import Json, clean_text, dumps, shorten
from plainloop.errors import UsageError
from plainloop.reading import pdf
from plainloop.reading.encodings import text_of
from plainloop.typed.content import MAX_TEXT, is_image

MAX_BYTES = 20 * 2**20  # as base64, it still fits the 32 MB that Claude takes in a request
_MAX_NAME = 200
_PAGE_BYTES = 50_000  # a guess, where pages cannot be counted
_SCANNED = (
    "It has no text, and is probably scanned. Use a model that takes it as a PDF, or run OCR on it."
)


class UnusableFile(UsageError):
    pass


def is_pdf(data: bytes) -> bool:
    return data[:1024].lstrip(b"\xef\xbb\xbf\0\t\r\n ").startswith(b"%PDF-")


def tidy_name(name: str) -> str:
    """One short line, with nothing that a terminal would act on."""
    printable = "".join(one if one.isprintable() else " " for one in name[: 2 * _MAX_NAME])
    return shorten(" ".join(printable.split()), _MAX_NAME)


def refusal(name: str, problem: object) -> UnusableFile:
    which = f"The file {dumps(name)}" if name else "The file"
    return UnusableFile(f"{which} cannot be used. {problem}")


def attachment(data: bytes, name: str) -> bytes | Json:
    """An image as it is, and a PDF or a text as an entry of `files`. Raises UsageError."""
    if len(data) > MAX_BYTES:
        raise refusal(name, f"It is too large: it is over the limit of {MAX_BYTES >> 20} MB.")
    if not data:
        raise refusal(name, "It is empty.")
    if is_image(data):
        return data
    is_named_pdf = name.lower().endswith(".pdf")
    if is_pdf(data) or (is_named_pdf and b"%PDF-" in data[:1024]):
        return _pdf(data, name or "file.pdf")
    if is_named_pdf:
        raise refusal(name, "It is damaged, or is not a PDF.")

    text = text_of(data)
    if text is None:
        kinds = "a PDF, an image (PNG, JPEG, GIF, WebP) or text (UTF-8, UTF-16, GBK)"
        raise refusal(name, f"It is not {kinds}.")
    if len(text) > MAX_TEXT:
        raise refusal(name, f"It is too large: it is over the limit of {MAX_TEXT:,} characters.")
    return {"name": name or "file.txt", "media_type": "text/plain", "text": clean_text(text)}


def _pdf(data: bytes, name: str) -> Json:
    """Its `pages` are a guess until `examined` has counted them."""
    pages = len(re.findall(rb"/Type\s{0,9}/Page\b", data)) or len(data) // _PAGE_BYTES + 1
    return {
        "name": name,
        "media_type": PDF,
        "data": base64.b64encode(data).decode(),
        "sha256": hashlib.sha256(data).hexdigest(),
        "pages": pages,
    }


async def examined(file: Json, model: Settings | None, *, wants_text: bool = False) -> Json:
    """A PDF that is sound, with its text if the model is known to need that. Raises UsageError."""
    if file["media_type"] != PDF or "text" in file:
        return file
    try:
        if not wants_text and (model is None or model.pdfs) and pdf.can_be_read():
            file = {**file, "pages": await pdf.count_pages(base64.b64decode(file["data"]))}
        if wants_text or (model and not takes_pdf(model, file)):
            file = {**file, **await extracted(file)}
    except pdf.Unreadable as problem:
        raise refusal(file["name"], problem) from None
    return file


async def extracted(file: Json) -> Json:
    """The `text` and `pages` of a PDF. Raises Unreadable."""
    pages = await pdf.text_by_page(base64.b64decode(file["data"]))
    if not any(pages):
        raise pdf.Unreadable(_SCANNED)
    parts = [
        f"[Page {number}]\n{text}" if text else f"[Page {number} has no text]"
        for number, text in enumerate(pages, 1)
    ]
    return {"text": "\n\n".join(parts), "pages": len(pages)}

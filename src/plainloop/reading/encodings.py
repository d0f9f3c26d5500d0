"""Which encoding a text file is in: UTF-8, UTF-16, GBK or GB18030.

Detectors that weigh every encoding take a short GBK file for Big5 or Korean more often than not.
"""

import codecs
import re
from functools import cache
from io import BytesIO, TextIOWrapper
from typing import BinaryIO

from plainloop.typed.content import MAX_TEXT

BOM = "\ufeff"
_SAMPLE = 8000
_CONTROL = re.compile("[\0-\x08\x0e-\x19\x1c-\x1f]")  # not those that end files or colour logs


def encoding_of(file: BinaryIO) -> str:
    """UTF-8, unless the file shows that it is another. Reading a binary file so will fail."""
    data = file.read(_SAMPLE)
    for encoding in ("UTF-16-LE", "UTF-16-BE"):
        if _is_utf_16(data, encoding):
            return encoding
    if b"\0" in data:
        return "UTF-8"
    data += file.read(MAX_TEXT)  # the first Chinese may come late
    if _is_mostly_utf_8(data):
        return "UTF-8"
    # GBK first, because a program that expects it cannot read what GB18030 adds.
    for encoding in ("GBK", "GB18030"):
        if _is_chinese(decoded(data, encoding)):
            return encoding
    return "UTF-8"


def text_of(data: bytes) -> str | None:
    """With no BOM, and each line ending in a line feed. None if the data is not text."""
    try:
        text = TextIOWrapper(BytesIO(data), encoding_of(BytesIO(data))).read()
    except UnicodeError:
        return None
    return None if "\0" in text else text.removeprefix(BOM)


def decoded(data: bytes, encoding: str) -> str:
    """Empty if the data is not valid. A sample may end in the middle of a character."""
    try:
        return codecs.getincrementaldecoder(encoding)().decode(data)
    except UnicodeError:
        return ""


def _is_utf_16(data: bytes, encoding: str) -> bool:
    if data.startswith(BOM.encode(encoding)):
        return True
    if b"\0" not in data:
        return False
    text = decoded(data, encoding)
    return _share_of_common(text) > 0.9 and not _CONTROL.search(text)


def _is_mostly_utf_8(data: bytes) -> bool:
    """A stray byte does not make it GBK, in which most of UTF-8 is valid too."""
    if decoded(data, "UTF-8"):
        return True
    sample = _beyond_ascii(data.decode(errors="replace"))
    return sample.count("\ufffd") < len(sample) / 2


def _is_chinese(text: str) -> bool:
    """Other encodings are often valid GBK, but come out as rare characters."""
    return _share_of_common(_beyond_ascii(text)) >= 0.5 and not _CONTROL.search(text)


def _beyond_ascii(text: str) -> str:
    return re.sub("[\0-\x7f]+", "", text)[:_SAMPLE]


def _share_of_common(text: str) -> float:
    if not text:
        return 0
    common = [character for character in text if character.isascii() or character in _everyday()]
    return len(common) / len(text)


@cache
def _everyday() -> frozenset[str]:
    """GB2312's rows of punctuation, and of the 3,755 Chinese characters in most use."""
    rows = *range(0xA1, 0xA4), *range(0xB0, 0xD8)
    pairs = (bytes([row, cell]) for row in rows for cell in range(0xA1, 0xFF))
    return frozenset(decoded(pair, "GBK") for pair in pairs)

"""Writing a text file in the encoding that it had."""

from io import BytesIO

from plainloop.reading.encodings import decoded, encoding_of
from plainloop.runtime.invoke import Failure


def encoded(text: str, encoding: str) -> bytes:
    """The bytes to write, provided that they will be read as the same text."""
    refusal = f"Nothing was changed. The file is in {encoding}"
    try:
        data = text.encode(encoding)
    except UnicodeEncodeError as error:
        lacking = text[error.start]
        raise Failure(f"{refusal}, which has no {lacking!r}. Write it another way.") from None
    if encoding != "UTF-8" and decoded(data, encoding_of(BytesIO(data))) != text:
        raise Failure(f"{refusal}, and with this text it would look like another encoding.")
    return data

"""The files and images in a record or a snapshot, each set apart as a content of its own.

So a file is stored once, whatever it is called and whatever it comes with. In its place is null,
and `$files` lists each one's hash and the path to that place.
"""

import hashlib
from typing import Any

from pydantic_core import to_json

from plainloop.core.text import Json

FILES = "$files"
SIGN = b'"media_type":'  # JSON without it has none, which spares nearly every record the search
SMALLEST = 512  # characters


def content_of(text: bytes, contents: dict[str, str]) -> str:
    """Add this JSON to the contents, and give its hash."""
    digest = hashlib.sha256(text).hexdigest()[:32]
    contents[digest] = text.decode()
    return digest


def set_apart(data: Json, contents: dict[str, str]) -> Json:
    """A copy without them. Anything else that looks like a file comes back unharmed too."""
    places = []

    def without(value: Any, path: tuple[str | int, ...]) -> Any:
        if isinstance(value, list | tuple):
            return [without(item, (*path, index)) for index, item in enumerate(value)]
        if not isinstance(value, dict):
            return value
        kept = dict(value)
        for name, item in value.items():
            if isinstance(name, str):  # any other key changes on its way through JSON
                kept[name] = without(item, (*path, name))
        if "media_type" in kept:
            for name in ("data", "text"):
                if isinstance(kept.get(name), str) and len(kept[name]) > SMALLEST:
                    places.append([content_of(to_json(kept[name]), contents), *path, name])
                    kept[name] = None
        return kept

    kept: Json = without(data, ())
    return {**kept, FILES: places} if places else kept


def put_back(data: Json, found: Json) -> None:
    for digest, *path, name in data.pop(FILES):
        holder = data
        for step in path:
            holder = holder[step]
        holder[name] = found[digest]

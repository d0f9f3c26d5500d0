"""What a model is shown of a file: a PDF as it is, or text. docs/journal.md has a file's fields.

In the history each file is a copy of its record's, which is kept up to date: it gains `text` or a
`problem` when it is read, and `as_pdf` says how the present model gets it.

Frozen: it decides what later requests hold.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from plainloop.core.conversation import CallState, Content, Item, Reply
from plainloop.core.prompts import DEFAULTS, Prompts
from plainloop.core.records import FileTextData, PdfsRefusedData
from plainloop.core.settings import Settings
from plainloop.core.text import Json, dumps, estimate_tokens

if TYPE_CHECKING:
    from plainloop.core.state import State

PDF = "application/pdf"
PAGE_TOKENS = 2000  # providers give a model both the text of a page and a picture of it
_LABEL_TOKENS = 20


class RefusedPdfs(NamedTuple):
    """Those in `history[start:stop]`. Any other model is still sent them."""

    origin: tuple[str, ...]
    start: int
    stop: int
    is_proved: bool = False  # a request without them has been taken


class Place(NamedTuple):
    """Where in the history a file is."""

    position: int
    call: CallState | None  # whose result holds it
    number: int  # in its message or result, from 1
    file: Json


def takes_pdf(model: Settings, file: Json) -> bool:
    """The text of one that would fill the window may still fit."""
    if not (model.pdfs and file["media_type"] == PDF):
        return False
    return not model.window or file["pages"] * PAGE_TOKENS <= model.window * 0.75


# Finding them.


def in_item(item: Item, position: int) -> Iterator[Place]:
    if isinstance(item, Content):
        for number, file in enumerate(item.files, 1):
            yield Place(position, None, number, file)
    elif not isinstance(item, Reply):
        for call in item:
            for number, file in enumerate(call.result.files, 1):
                yield Place(position, call, number, file)


def everywhere(state: "State") -> Iterator[Place]:
    for position, item in enumerate(state.history):
        yield from in_item(item, position)


def in_view(state: "State") -> Iterator[Place]:
    """Those that the next request holds."""
    visible = state.visible
    for position in (*visible.keep, *range(visible.start, len(state.history))):
        for place in in_item(state.history[position], position):
            if not (place.call and position < visible.stubs):
                yield place


def stored_id(call: CallState, number: int) -> str:
    """By which `read_stored` knows the text of a result's file."""
    return f"{call.id}-file{number}"


# Showing them.


def shown(content: Content, prompts: Prompts) -> Content:
    """With words for each file, and only those files that are sent as they are."""
    if not content.files:
        return content
    words = [_words(file, number, prompts) for number, file in enumerate(content.files, 1)]
    pdfs = [file for file in content.files if file["as_pdf"]]
    return replace(content, text="\n\n".join([content.text, *words]), files=pdfs)


def whole_text(content: Content) -> str:
    """With all the text that is known of its files."""
    if not content.files:
        return content.text
    uncut = [{**file, "as_pdf": "text" not in file, "preview": None} for file in content.files]
    return shown(replace(content, files=uncut), DEFAULTS).text


def _words(file: Json, number: int, prompts: Prompts) -> str:
    name = dumps(file["name"])
    if file["as_pdf"]:
        return prompts.file_attached.format(number=number, name=name)
    if "text" in file:
        return prompts.file_text.format(number=number, name=name, text=_text(file))
    return prompts.file_unread.format(number=number, name=name, problem=file.get("problem", ""))


def _text(file: Json) -> str:
    return str(file.get("preview") or file.get("text", ""))


def size_of(file: Json) -> int:
    """In characters. A PDF's is a guess, which stays the same when its text is read later."""
    return int(file["pages"] * PAGE_TOKENS if "pages" in file else len(file["text"]))


def tokens(files: list[Json]) -> int:
    """One whose text is yet to be read counts for little, so that nothing is cut for its sake."""
    total = 0
    for file in files:
        total += _LABEL_TOKENS + estimate_tokens(file["name"])
        total += file["pages"] * PAGE_TOKENS if file["as_pdf"] else estimate_tokens(_text(file))
    return total


# The part of `apply` that follows them.


def choose_forms(state: "State", places: Iterable[Place]) -> bool:
    """Set how the present model gets each file. Returns whether any has changed."""
    is_changed = False
    for position, _, _, file in places:
        is_refused = any(
            refusal.origin == state.model.origin and refusal.start <= position < refusal.stop
            for refusal in state.refused_pdfs
        )
        as_pdf = takes_pdf(state.model, file) and not is_refused
        if as_pdf != file.get("as_pdf"):
            file["as_pdf"] = as_pdf
            is_changed = True
    return is_changed


def reconsider(state: "State") -> None:
    """After a change of model, or of what it has refused."""
    changed = [place for place in in_view(state) if choose_forms(state, [place])]
    choose_forms(state, everywhere(state))
    _look_different(state, changed)


def text_read(state: "State", data: FileTextData) -> None:
    def is_meant(place: Place) -> bool:
        return place.file.get("sha256") == data["sha256"] and "text" not in place.file

    changed = [place for place in in_view(state) if is_meant(place) and not place.file["as_pdf"]]
    for place in filter(is_meant, everywhere(state)):
        place.file.update(data)
        if not place.call:  # only a result is ever cut
            place.file.pop("preview", None)
    if "preview" in data:
        state.has_hidden_text = True
    _look_different(state, changed)


def refused(state: "State", data: PdfsRefusedData) -> None:
    state.refused_pdfs += (RefusedPdfs(state.model.origin, data["start"], len(state.history)),)
    reconsider(state)


def request_taken(state: "State") -> None:
    if not state.refused_pdfs[-1].is_proved:
        state.refused_pdfs = tuple(one._replace(is_proved=True) for one in state.refused_pdfs)


def run_ended(state: "State") -> None:
    """If no request was taken without them either, they were not the cause, and come back."""
    if not state.refused_pdfs[-1].is_proved:
        state.refused_pdfs = tuple(one for one in state.refused_pdfs if one.is_proved)
        reconsider(state)


def _look_different(state: "State", places: list[Place]) -> None:
    if not places:
        return
    state.file_changes += 1
    state.size = state.size.under(state.visible, state.history)
    if any(isinstance(item, Reply) for item in state.history[places[0].position :]):
        state.last_break = len(state.history)

"""Files on their way into the journal: checked, read if the model needs text, and screened.

A file that cannot be used is refused as it arrives. But a PDF's text may be wanted only later,
by another model. Then what went wrong is a note to the model and a warning, and the run goes on.
"""

from collections.abc import Iterable
from dataclasses import replace

from plainloop.core import files
from plainloop.core.conversation import CallState, Content
from plainloop.core.records import CallStatus
from plainloop.core.settings import Settings
from plainloop.core.text import Json
from plainloop.providers.model import Model
from plainloop.reading import pdf
from plainloop.reading.attachments import examined, extracted, refusal
from plainloop.runtime import hooks
from plainloop.runtime.active import ActiveRun, AgentRun


def first_model(runner: object) -> Settings | None:
    """The one that will read a file which is given to this agent, if that is known yet."""
    model: Model | None = getattr(runner, "known_model", None)
    return Settings(**model._record) if model else None


def present_model(active: ActiveRun) -> Settings | None:
    """The same, in the middle of a run."""
    is_known = isinstance(active, AgentRun) and active.agent.known_model
    return active.state.model if is_known else None


async def of_message(message: Json, model: Settings | None) -> Json:
    """Raises UsageError."""
    return {**message, "files": [await examined(file, model) for file in message["files"]]}


async def of_result(call: CallState, content: Content, model: Settings | None) -> Content:
    """Raises UsageError."""
    if call.by_model:
        return replace(content, files=[await examined(file, model) for file in content.files])
    if content.structured:  # code takes it as a value, which has no place for them
        return replace(content, files=[])
    read = [await examined(file, None, wants_text=True) for file in content.files]
    return Content(files.whole_text(replace(content, files=read)), content.images)


async def screened_in_message(active: ActiveRun, file: Json) -> Json:
    """Its name and its text, as the hooks leave them. Raises Refused."""
    passed = dict(file)
    for field in ("name", "text"):
        if field in file:
            passed[field] = await hooks.on_message(active, file[field], "file")
    return passed


async def all_screened(
    active: ActiveRun, call: CallState, status: CallStatus, given: list[Json], text: hooks.Screened
) -> tuple[list[Json], hooks.Screened]:
    """The files of a result, and its text. If a hook refuses one, the whole result is withheld."""
    passed = []
    for file in given:
        screened = await _screened_in_result(active, call, status, file)
        if isinstance(screened, hooks.Screened):
            return [], screened
        passed.append(screened)
    return passed, text


async def _screened_in_result(
    active: ActiveRun, call: CallState, status: CallStatus, file: Json
) -> Json | hooks.Screened:
    """The file with no secrets, or the hook's refusal."""
    passed = dict(file)
    for field in ("name", "text"):
        if field in file:
            text = active.journal.redact_own(file[field])
            screened = await hooks.on_result(active, call, status, text, "file")
            if screened.withheld:
                return screened
            passed[field] = screened.text
    return passed


def with_excerpt(active: ActiveRun, call: CallState, number: int, file: Json) -> Json:
    """A result's file, with what the model is shown of it if its text is long."""
    stored_as = replace(call, id=files.stored_id(call, number))
    for extension in active.chain.having["_excerpt"]:
        if excerpt := extension._excerpt(active, stored_as, file.get("text", "")):
            file = {**file, "preview": excerpt}
    return file


async def read_for_request(active: ActiveRun) -> bool:
    """Record the texts that the next request lacks. Returns whether there were any."""
    in_view = files.in_view(active.state)
    return await _read(active, [place for place in in_view if not place.file["as_pdf"]])


async def read_left_out(active: ActiveRun) -> None:
    """Record the text of the PDFs that compaction has taken away, for the model to search."""
    in_view = {place.position for place in files.in_view(active.state)}
    places = files.everywhere(active.state)
    await _read(active, [place for place in places if place.position not in in_view])


async def _read(active: ActiveRun, places: Iterable[files.Place]) -> bool:
    has_read = False
    for place in places:
        if _is_unread(place.file) and not active.run.stopped:
            found = await _text_or_problem(active, place)
            await active.journal.append("file_text", {"sha256": place.file["sha256"], **found})
            has_read = True
    return has_read


def _is_unread(file: Json) -> bool:
    if "text" in file:
        return False
    if file.get("problem") == pdf.NO_EXTRA:
        return pdf.can_be_read()  # it may have been installed since
    return "problem" not in file


async def _text_or_problem(active: ActiveRun, place: files.Place) -> Json:
    _, call, number, file = place
    try:
        read = {"text": (await extracted(file))["text"]}
    except pdf.Unreadable as problem:
        await active.journal.warn(f"file {file['sha256']}", str(refusal(file["name"], problem)))
        return {"problem": str(problem)}
    withheld = {"problem": active.state.prompts.file_withheld}
    if call:
        passed = await _screened_in_result(active, call, call.status or "ok", read)
        return with_excerpt(active, call, number, passed) if isinstance(passed, dict) else withheld
    try:
        return await screened_in_message(active, read)
    except hooks.Refused:
        return withheld

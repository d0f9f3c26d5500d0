"""The result of a call that waits: one from outside, or its default.

It is stored before the call ends, in a `decision` or a `wait`. So it is read and screened ahead,
and not again when the call ends.
"""

from dataclasses import replace

from plainloop.core.conversation import CallState, Content
from plainloop.core.records import Settlement
from plainloop.core.settings import Settings
from plainloop.runtime import attaching, hooks
from plainloop.runtime.active import ActiveRun


async def settlement(
    active: ActiveRun, call: CallState, content: Content, model: Settings | None
) -> Settlement:
    """`model` is the one that will read it, if that is known. Raises UnusableFile."""
    if content.files:
        content = await attaching.of_result(call, content, model)
    screened = await hooks.on_result(active, call, "ok", content.text)
    if content.files and not screened.withheld:
        files, screened = await attaching.all_screened(active, call, "ok", content.files, screened)
        content = replace(content, files=files)

    if screened.withheld:
        found = Settlement(result=vars(Content(screened.text)), withheld=True)
    else:
        found = Settlement(result=vars(replace(content, text=screened.text)))
    if screened.source:
        found["source"] = screened.source
    return found

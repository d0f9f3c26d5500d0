"""The model, instructions and tools of the next request.

They start as the agent's, and each extension's `prepare` may change them. Whatever then differs
from the journal's setup is recorded, because a request is rendered from records alone.
"""

from dataclasses import replace

from plainloop.core.text import Json
from plainloop.errors import UsageError
from plainloop.runtime.active import AgentRun
from plainloop.runtime.extension import Setup, Stop


def set_up(active: AgentRun) -> bool:
    """Returns whether the run has changed, so that its next action must be decided again."""
    setup = None if active.run.stopped else _prepared(active)
    if setup is None:
        return True
    is_the_same = setup is active.setup or setup == active.setup
    if is_the_same and not active.has_earlier_tools:
        return False
    offered = {tool.name: tool for tool in (*setup.tools, *setup.held_back)}
    taken_away = [name for name in active.agent.toolbox.tools if name not in offered]
    _choose_tools(active, offered, taken_away)
    active.setup = setup
    active.model = setup.model
    active.journal.keep_secrets_of(setup.model)
    _record_switch(active, setup)
    if changes := _changes(active, setup, taken_away):
        active.journal.add("setup", changes)
    return True


def _prepared(active: AgentRun) -> Setup | None:
    """None if an extension has stopped the run."""
    setup = active.agent.own_setup
    for extension, view in active.preparers:
        try:
            changed = extension.prepare(view, setup)
        except Stop as stop:
            active.journal.stop(stop.detail, active.chain.name_of(extension))
            return None
        if isinstance(changed, Setup):
            setup = changed
        elif changed is not None:
            raise UsageError(f"{extension.name}.prepare must return a Setup or None.")
    model = setup.model._serving(has_tools=bool(setup.tools))
    return setup if model is setup.model else replace(setup, model=model)


def _choose_tools(active: AgentRun, offered: Json, taken_away: list[str]) -> None:
    """A reply may call the tools that its own request offered, even if it was long ago."""
    reply = active.run.reply
    active.has_earlier_tools = bool(active.run.open_calls)
    if reply and active.has_earlier_tools:
        taken_away = reply.taken_away
    active.tools = active.agent.toolbox.tools | offered
    for name in taken_away:
        active.tools.pop(name, None)


def _record_switch(active: AgentRun, setup: Setup) -> None:
    was = active.state.model.spec
    now = setup.model._settings.spec
    is_explained = active.run.records[-1].type == "switch"
    if was != now and (was or setup.reason) and not is_explained:
        reason = setup.reason or "The agent chose it."
        active.journal.add("switch", {"from": was or None, "to": now, "reason": reason})


def _changes(active: AgentRun, setup: Setup, taken_away: list[str]) -> Json:
    recorded = active.state.setup
    wanted = {**active.agent.opening(setup), "model": setup.model._record}
    changes = {name: value for name, value in wanted.items() if recorded.get(name, ...) != value}
    # These are left out for as long as they are empty.
    rare = {
        "holds_back": bool(setup.held_back),
        "prompts": active.agent.prompts,
        "taken_away": taken_away,
    }
    for name, value in rare.items():
        if (value or None) != (recorded.get(name) or None):
            changes[name] = value
    return changes

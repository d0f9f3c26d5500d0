"""The commands that run the service."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from plainloop.cli.agent_file import load_agents
from plainloop.cli.options import Flag, service_store

if TYPE_CHECKING:
    from plainloop.service.service import Service


@Parameter(name="*", negative="")
@dataclass(frozen=True, kw_only=True)
class Work:
    agent: str
    """FILE.py, each of whose agents and flows is offered by its name, or FILE.py:NAME for one."""
    store: str | None = None
    """A SQLite file or a postgresql:// URL. By default the agents', or in your data folder."""
    queue: str | None = None
    """A redis:// URL, through which processes wake one another and share live events."""
    workers: int = 500
    """How many runs go on at once in this process."""
    host: str = "127.0.0.1"
    """The address to listen on."""
    drain: float = 25
    """After SIGTERM, the seconds that runs get to finish before they are handed over."""
    webhook: str | None = None
    """A URL that is told of each run that waits or ends."""
    webhook_secret: str | None = None
    """To sign with. Better set PLAINLOOP_WEBHOOK_SECRET, which no list of processes shows."""

    def service(self, operator_approvals: bool = False) -> "Service":
        from plainloop.service.receiver import receiver_at
        from plainloop.service.service import Service

        receiver = receiver_at(self.webhook, self.webhook_secret)
        store = service_store(self.agent, self.store)
        agents = load_agents(self.agent)
        return Service(
            agents,
            store,
            self.queue,
            self.workers,
            operator_approvals=operator_approvals,
            receiver=receiver,
        )


def serve(
    *,
    work: Work,
    port: int = 8000,
    operator_approvals: Flag = False,
    origin: Annotated[list[str] | None, Parameter(negative="")] = None,
) -> int:
    """Serve a file's agents over HTTP, with a web page. With --workers 0 it only takes requests.

    Args:
        port: With 0, any that is free.
        operator_approvals: Only an operator's key may decide an approval.
        origin: A site that may call it from a browser, such as https://shop.example. Repeatable.
    """
    from plainloop.server import origins, process

    sites = origins.checked(origin)
    with process.listen(work.host, port) as listener:
        process.run(work.service(operator_approvals), listener, work.drain, api=True, origins=sites)
    return 0


def worker(*, work: Work, port: int | None = None) -> int:
    """Run what a service has queued.

    Args:
        port: Serve /metrics and /healthz there.
    """
    from plainloop.server import process

    listener = None if port is None else process.listen(work.host, port)
    process.run(work.service(), listener, work.drain, api=False)
    return 0

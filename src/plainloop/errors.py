"""What plainloop raises. What a model or a tool gets wrong is a result, never one of these."""

from typing import Any


class PlainloopError(Exception):
    """The base of every error below."""


class UsageError(PlainloopError, ValueError):
    """The caller asked for something that cannot work. The message says what to change."""


class OverQuota(UsageError):
    """Stops the whole tree of runs, ready to be resumed. Callers get a Result, and not this."""


class StoreError(PlainloopError):
    """The journal could not be read or written."""


class SessionBusy(PlainloopError):
    """Another run holds this session."""


class NotPending(PlainloopError):
    """That approval or wait is already decided, expired, void or unknown. Nothing was changed."""


class StepFailed(PlainloopError):
    """Raised inside a flow, where it may be caught. The same is raised each time it is resumed.

    `reason` is error, denied, unknown or timeout, or that of the Result of an agent or a flow.
    With the reason model_error, a provider refused the request, and this is a ModelError too.
    """

    def __init__(self, step: str, reason: str, detail: str) -> None:
        super().__init__(f"Step {step!r} did not succeed ({reason}). {detail}".strip())
        self.step, self.reason, self.detail = step, reason, detail


class ModelError(PlainloopError):
    """The provider failed. `result` is the run so far, which `resume` carries on.

    `kind` is one of: auth, quota, rate_limit, overflow, request, server, connection, timeout.
    """

    def __init__(self, message: str, kind: str = "server", status: int | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.status = status
        self.retryable = kind in ("rate_limit", "server", "connection", "timeout")
        self.retry_after: float | None = None
        self.result: Any = None


def needs_extra(what: str, extra: str) -> str:
    """The message for a missing extra. plainloop is not on PyPI, so it is installed from source."""
    return f"{what} needs an extra. Run pip install '.[{extra}]' in plainloop's source folder."


def not_text(path: object) -> UsageError:
    return UsageError(f"{path} is not UTF-8 text. Save it again as UTF-8.")

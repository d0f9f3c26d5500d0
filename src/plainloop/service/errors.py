"""Why the service refuses a request."""

import math

from plainloop.errors import PlainloopError


class NotFound(PlainloopError):
    """What is another user's is as unknown as what does not exist."""

    def __init__(self, what: str) -> None:
        super().__init__(f"There is no such {what}.")


class Forbidden(PlainloopError):
    pass


class Conflict(PlainloopError):
    pass


class OverLimit(PlainloopError):
    def __init__(self, message: str, seconds: float) -> None:
        super().__init__(message)
        self.retry_after = max(1, math.ceil(seconds))

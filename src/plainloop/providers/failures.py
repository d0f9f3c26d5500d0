"""What a provider's error means, and whether to try again."""

import html
import json
import random
import re
import time
from collections.abc import Mapping
from typing import Any

from plainloop.core.text import Json
from plainloop.errors import ModelError

MAX_WAIT = 70.0  # seconds between attempts, in all, for one request
_MINUTE = 62.0  # by when a limit that counts by the minute has lifted

# The patterns are compiled at their first use, so that a start does not pay for them.
_QUOTA = (
    "insufficient_quota|credit_balance_exhausted|billing_hard_limit_reached|spend_limit_(exceeded|reached)"
    "|organization_usage_limit_exceeded|exceeded_current_quota_error|credit balance is too low"
    "|reached your specified.{0,40}API usage limits"
    r'|"quotaId": "[^"]*PerDay|"code": "?(1113|130[89]|131[013-9]|132[01])\b'
)
_QWEN_THROTTLE = "#token-limit"  # which has the code and the words of a spent quota
_MODERATED = '"(flagged_input|reasons)":'  # OpenRouter, with 403
_OVERFLOW = (
    "prompt is too long|context_length_exceeded|maximum context length|exceed_context_size_error"
    "|reduce the length of the messages|Range of input length should be|exceeded model token limit"
    "|exceeds the maximum number of tokens allowed|Context size has been exceeded"
    "|Input is too long for requested model"
    r'|exceeded max context length|"code": "?1261\b'
)
# For servers whose wording is not known: something that has a size, beside a word for too much.
_SIZED = r"context|prompt|input|conversation|sequence|messages|tokens|上下文|输入|长度"
_EXCESS = (
    r"exceed|too (long|large|big|many tokens)|(longer|larger) than|overflow|not fit|is full"
    r"|(over|past|beyond) the|超[过出长限]|过长|太长"
)
_TOO_MUCH = rf"(?i)({_SIZED}).{{0,60}}({_EXCESS})|({_EXCESS}).{{0,60}}({_SIZED})"
_OTHER_LIMIT = (
    r"(?i)max_(\w+_)?tokens|output tokens|deadline|time.?out|rate|quota|image|schema|\w\[\d+]\."
)
_WINDOW = (
    r"> ?(\d{3,9})",
    r"(\d{3,9}) maximum context",
    r"should be \[1, (\d{3,9})]",
    r"(?:context (?:length|window|size)|tokens allowed|limit)(?: is| of|:)? \(?(\d{3,9})",
)
_MESSAGE_FIELDS = "message", "Message", "detail", "msg", "status_msg"
# An error inside a stream has no HTTP status of its own.
_STATUSES = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "bio_policy": 400,
    "misalignment_policy_violation": 400,
    "data_residency_mismatch": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}


class InvalidCall(ModelError):
    """The server checked the model's call itself and refused it. That is the model's to fix."""


class StaleThinking(ModelError):
    """Claude refused thinking that belongs to a different prefix."""


class WrongWire(ModelError):
    """The server wants this request on the other of Chat and Responses. The model now knows."""

    def __init__(self, cause: ModelError) -> None:
        super().__init__(str(cause), cause.kind, cause.status)
        self.retryable = False  # on this wire


class Overflow(ModelError):
    """The request is too large. `window` is the size that the provider names, if it does."""

    window: int | None = None


def is_outage(error: ModelError) -> bool:
    """Whether another provider might well take the same request."""
    return error.retryable or error.kind in ("quota", "connection")


def is_refusal(error: BaseException) -> bool:
    """Whether the fault is in this one request. A wrong key or model name would fail them all."""
    if not isinstance(error, ModelError) or error.retryable:
        return False
    if error.kind == "request":
        return error.status in (None, 400, 403, 415, 422, 451)
    return error.kind == "overflow"


def is_error(body: Any) -> bool:
    """Of a body or an event that came with status 200."""
    if isinstance(body, list) or body.get("error"):
        return True
    if "error" in (body.get("type"), body.get("object")):
        return True
    if body.keys() & {"type", "content", "output"} or body.get("choices") or body.get("usage"):
        return False
    if (body.get("base_resp") or {}).get("status_code"):  # MiniMax
        return True
    return body.get("code") not in (None, 0, "0", 200, "200") or "detail" in body


def from_response(status: int, headers: Mapping[str, str], text: str) -> ModelError:
    try:
        body = json.loads(text)
    except (ValueError, RecursionError):
        body = _page_text(text[:65_536])
    error = from_body(body, status)
    if (advice := headers.get("x-should-retry")) and error.kind not in ("quota", "overflow"):
        error.retryable = advice == "true"
    error.retry_after = _header_wait(headers) or error.retry_after
    return error


def from_body(body: Any, status: int | None = None) -> ModelError:
    body = body[0] if isinstance(body, list) and body else body  # Gemini
    inner = (body.get("error") or body.get("base_resp") or body) if isinstance(body, dict) else body
    fields: Json = inner if isinstance(inner, dict) else {"message": inner}
    said = (fields[name] for name in _MESSAGE_FIELDS if fields.get(name))
    message = str(next(said, inner or "no message"))
    if isinstance(extra := fields.get("metadata"), dict) and extra.get("raw"):  # OpenRouter
        message += f": {extra['raw']}"
    everything = json.dumps(body)
    kind = _kind(status or _implied_status(fields), everything)
    if fields.get("code") == "tool_use_failed":
        return InvalidCall(message, kind, status)
    if "bound to a different conversation" in message:
        return StaleThinking(message, kind, status)
    vague = kind in ("request", "server") and not re.search(_OTHER_LIMIT, message[:2000])
    vague &= status not in (502, 503, 504, 529)  # these speak of the server's load
    if kind == "overflow" or (vague and re.search(_TOO_MUCH, message[:2000])):
        overflow, plain = (
            Overflow(message, "overflow", status),
            re.sub(r"(?<=\d),(?=\d)", "", message),
        )
        sizes = (re.search(pattern, plain, re.I) for pattern in _WINDOW)
        overflow.window = next((int(size[1]) for size in sizes if size), None)
        return overflow
    error = ModelError(message, kind, status)
    if delay := re.search(r'"retryDelay": "(\d+(\.\d+)?)s"', everything):
        error.retry_after = float(delay[1])
    return error


def _implied_status(fields: Json) -> int:
    for value in (fields.get("status_code"), fields.get("code"), fields.get("type")):
        if isinstance(value, int) and 400 <= value < 600:
            return value
        if isinstance(value, str) and value in _STATUSES:
            return _STATUSES[value]
        if isinstance(value, str) and "image" in value:  # Responses has a dozen such codes
            return 400
    return 500


def _kind(status: int, body: str) -> str:
    if _QWEN_THROTTLE in body:
        return "rate_limit"
    if status == 402 or re.search(_QUOTA, body):
        return "quota"
    if status == 429:
        return "rate_limit"
    if status == 413 or re.search(_OVERFLOW, body):
        return "overflow"
    if status == 403 and re.search(_MODERATED, body):
        return "request"
    if status in (401, 403) or "API_KEY_INVALID" in body:
        return "auth"
    return "server" if status in (408, 409) or status >= 500 else "request"


def _page_text(page: str) -> str:
    """The words on a proxy's error page."""
    page = re.sub(r"(?is)<(head|script|style)\b.*?(</\1>|$)", " ", page)
    return html.unescape(re.sub(r"<[^<>]*>", " ", page)).strip()


def _header_wait(headers: Mapping[str, str]) -> float | None:
    # Azure sends a zero here beside a real wait in `retry-after`.
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", value := headers.get(name, "")) and float(value):
            return float(value) * unit
    from email.utils import mktime_tz, parsedate_tz

    date = parsedate_tz(headers.get("retry-after", ""))
    return max(0.0, mktime_tz(date) - time.time()) if date else None


class Retries:
    """The attempts at one request. If `patient`, they outlast a rate limit by the minute."""

    def __init__(self, allowed: int, *, patient: bool = True) -> None:
        self.allowed = allowed
        self.patient = patient
        self.used = 0
        self.waited = 0.0

    def next_wait(self, error: ModelError) -> float | None:
        """Seconds to wait before another attempt, or None to give up."""
        if not error.retryable or self.used >= self.allowed:
            return None
        wait = error.retry_after or self._backoff(error)
        self.used += 1
        self.waited += wait
        return wait if self.waited <= MAX_WAIT else None

    def _backoff(self, error: ModelError) -> float:
        backoff: float = min(8.0, 0.5 * 2 ** min(self.used, 4)) * random.uniform(0.75, 1)
        if error.kind != "rate_limit" or not self.patient:
            return backoff
        # Each wait is about five times the last, and the last attempt comes when the minute is up.
        later_waits = min(self.allowed - self.used - 1, 5)
        share: float = (_MINUTE - self.waited) / 5**later_waits
        return max(backoff, share * random.uniform(1, 1.1))

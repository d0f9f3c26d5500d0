"""What a provider's error says about the images and PDFs of a request."""

from plainloop.core.conversation import Reply
from plainloop.core.state import State
from plainloop.errors import ModelError
from plainloop.providers.failures import StaleThinking

OF_IMAGES = r"(?i)image|\bvision|multi-?modal|pixel|图片|图像"


def words_of(error: ModelError) -> str:
    """Without the model's name."""
    return str(error).partition(": ")[2] or str(error)


def could_be_media(error: ModelError, said: str, *, is_named: bool) -> bool:
    """A model that reads only text often answers with a bare "invalid parameter"."""
    if isinstance(error, StaleThinking):
        return False
    match error.kind:
        case "request":
            return is_named or error.status in (None, 400, 415, 422)
        case "overflow":  # of bytes or pixels, and not of tokens
            return (is_named or error.status == 413) and "token" not in said.lower()
        case "server":  # llama.cpp says so with 500, and the others speak of the server's load
            return is_named and error.status in (None, 500)
    return False


def last_own_reply(state: State) -> int:
    for index in reversed(range(state.visible.start, len(state.history))):
        item = state.history[index]
        if isinstance(item, Reply) and item.origin == state.model.origin:
            return index
    return -1

"""An answer as a tree, from which the page builds its elements. So no HTML is ever parsed.

A node is a text, or `[tag, attributes, children]`. The Markdown is CommonMark with tables.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token

from plainloop.core.text import parse_json

Node = Any

_MAX_TEXT = 200_000  # characters, beyond which an answer is left as it is
_MAX_DEPTH = 40
_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        """Any other stays as the text that it was."""
        return bool(_LINK.match(url))


_parser = _Parser("js-default", {"html": False})


def rendered(text: str) -> list[Node]:
    if len(text) > _MAX_TEXT:
        return [["pre", {}, [text]]]
    if typed := _indented(text):
        return [["pre", {}, [typed]]]
    open_nodes: list[list[Node]] = [[]]  # the children of each, from the root down
    for token in _flat(_parser.parse(text)):
        if token.hidden:  # the paragraphs of a tight list
            continue
        if token.nesting == 0:
            open_nodes[-1].append(_leaf(token))
        elif token.nesting < 0:
            open_nodes.pop()
        elif len(open_nodes) > _MAX_DEPTH:
            open_nodes.append(open_nodes[-1])
        else:
            node: Node = [token.tag, _attributes(token), []]
            open_nodes[-1].append(node)
            open_nodes.append(node[2])
    return open_nodes[0]


def _indented(text: str) -> str | None:
    """A typed answer is JSON, which Markdown would spoil."""
    if not text.lstrip().startswith(("{", "[")):
        return None
    try:
        return json.dumps(parse_json(text), indent=2, ensure_ascii=False)
    except ValueError:
        return None


def _flat(blocks: list[Token]) -> Iterator[Token]:
    for block in blocks:
        if block.type == "inline":
            yield from _keeping_products(block.children or [])
        else:
            yield block


def _keeping_products(tokens: list[Token]) -> list[Token]:
    """CommonMark takes the asterisks of `2*3*4` for emphasis, and would show 234."""
    tokens = list(tokens)
    opened = []
    for at, token in enumerate(tokens):
        if token.type == "em_open":
            opened.append(at)
        elif token.type == "em_close":
            start = opened.pop()
            before = tokens[start - 1].content[-1:] if start else ""
            after = tokens[at + 1].content[:1] if at + 1 < len(tokens) else ""
            if before.isalnum() and after.isalnum():
                tokens[start] = tokens[at] = Token("text", "", 0, content=token.markup)
    return tokens


def _leaf(token: Token) -> Node:
    match token.type:
        case "softbreak" | "hardbreak":
            return ["br", {}, []]
        case "hr":
            return ["hr", {}, []]
        case "code_inline":
            return ["code", {}, [token.content]]
        case "fence" | "code_block":
            return ["pre", {}, [token.content.removesuffix("\n")]]
        case "image":  # loading it would tell its host whatever the model put in the address
            address = token.attrs["src"]
            return ["a", {"href": address, "class": "image"}, [token.content or address]]
    return token.content


def _attributes(token: Token) -> dict[str, object]:
    kept: dict[str, object] = {
        name: value for name, value in token.attrs.items() if name in ("href", "start")
    }
    if style := token.attrs.get("style"):  # of a table's cell
        kept["class"] = str(style).removeprefix("text-align:")
    return kept

"""A docstring as a tool's description and the notes on its parameters, with nothing lost.

docstring_parser finds the summary, the notes and the examples. Whatever else the author wrote
follows them in the description, as it was written.
"""

import inspect
import re
import textwrap
from collections.abc import Iterator
from typing import Any

from plainloop.typed.signatures import Signature

_ABOUT_PARAMETERS = r"(?:Keyword |Other )?(?:Args|Arguments|Parameters|Params)|Attributes?"
_ABOUT_OTHERS = r"Examples?|Returns|Yields|Raises|Exceptions|Except"
_GOOGLE_HEADING = rf"^((?:{_ABOUT_PARAMETERS}|{_ABOUT_OTHERS}):)[ \t]*$"
_NUMPY_HEADING = r"^(\S.*\n-{3,})[ \t]*$"
# Words in a parameter's documented type that add nothing to an annotation.
_TYPE_WORDS = re.compile(
    r"(str|string|int|integer|float|number|bool|boolean|bytes|list|array|tuple|set|sequence"
    r"|iterable|dict|dictionary|mapping|object|any|none|union|literal|optional|required|default"
    r"|typing|of|or|to)s?"
)


def read_docstrings(signature: Signature) -> tuple[str, dict[str, str]]:
    """The description, and a note for each parameter that has one."""
    reader = _Reader(signature)
    parts = [reader.read(text) for text in signature.docstrings]
    return "\n".join(filter(None, parts)), reader.notes


class _Reader:
    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self.notes: dict[str, str] = {}

    def read(self, text: str) -> str:
        from docstring_parser import parse

        try:
            doc = parse(text)
        except IndexError:  # the parser's own fault, at a line that starts with "::"
            return text
        found = {param.arg_name: param.description or "" for param in doc.params}
        for name in found.keys() & self.signature.offered.keys():
            self._note(name, found[name])
        summary = [part for part in (doc.short_description, doc.long_description) if part]
        examples = [part for one in doc.examples for part in (one.snippet, one.description) if part]

        rest = inspect.cleandoc(text)
        for part in summary:
            rest = rest.partition(part)[2]
        style = doc.style.name if doc.style else "REST"
        others = list(self._unsent(rest, style, "".join(examples)))
        if examples:
            examples.insert(0, "Examples:")
        return "\n".join([*summary, *examples, *others])

    def _unsent(self, text: str, style: str, examples: str) -> Iterator[str]:
        if style in ("REST", "EPYDOC"):
            yield from self._unsent_fields(text, style)
            return
        for heading, body in _sections(text, style):
            title = heading.splitlines()[0].strip(": ") if heading else ""
            if re.fullmatch(_ABOUT_PARAMETERS, title):
                left = [entry for entry in _entries(body) if not self._place(entry, style)]
                if left and style == "GOOGLE":
                    yield heading
                    yield textwrap.indent("\n".join(left), "    ")
                else:
                    yield from left
            elif title in ("Example", "Examples") and _is_within(body, examples):
                continue
            elif body.strip():
                yield f"{heading}\n{body}".strip()

    def _unsent_fields(self, text: str, style: str) -> Iterator[str]:
        types = dict(re.findall(r"^[:@]type (\w+):(.*)", text, flags=re.MULTILINE))
        for entry in _entries(text):
            if re.fullmatch(r"[:@](returns?|yields?|raises?|[ry]type|(param|type)( .*)?):", entry):
                continue  # an editor's blank, never filled in
            if re.match(r"[:@]type \w+:", entry):
                continue
            if entry.startswith((":", "@")) and self._place(entry, style):
                continue
            # The parser takes a paragraph after a field for more of that field.
            if not any(_is_within(entry, note) for note in self.notes.values()):
                yield entry
        for name, kind in types.items():
            if name in self.signature.offered:
                self._note_type(name, kind.strip())

    def _place(self, entry: str, style: str) -> bool:
        """Put an entry with the parameters that it names. False if it names none."""
        if not (param := _parse_entry(entry, style)):
            return False
        names = [name.strip().lstrip("\\*") for name in param.arg_name.split(",")]
        offered = [name for name in names if name in self.signature.offered]
        for name in offered:
            self._note(name, param.description or "")
            self._note_type(name, param.type_name or "")
        if set(names) <= {*offered, *self.signature.hidden}:
            return True
        is_blank = not param.description and all(map(str.isidentifier, names))
        return is_blank and style != "NUMPYDOC"  # there, any line of prose looks like this

    def _note(self, name: str, text: str) -> None:
        said = self.notes.get(name, "")
        if not said:
            self.notes[name] = text
        elif not _is_within(text, said):
            self.notes[name] = f"{said}\n{text}"

    def _note_type(self, name: str, kind: str) -> None:
        if kind and self._adds_to_annotation(name, kind):
            self.notes[name] = f"{self.notes.get(name, '')} ({kind})".strip()

    def _adds_to_annotation(self, name: str, kind: str) -> bool:
        offered = self.signature.offered[name]
        if not offered.is_annotated:
            return True
        if re.fullmatch(r"[\w.~:`|\[\]-]+(, ?[\w.|\[\]]+\])*", kind, flags=re.ASCII):
            return False  # the name of a type
        known = _words(f"{offered.hint!r} {offered.default!r}")
        return not all(_TYPE_WORDS.fullmatch(word) for word in _words(kind) - known)


def _sections(text: str, style: str) -> Iterator[tuple[str, str]]:
    """Each heading and its body. Text outside any section has an empty heading."""
    pattern = _GOOGLE_HEADING if style == "GOOGLE" else _NUMPY_HEADING
    first, *parts = re.split(pattern, text, flags=re.MULTILINE)
    yield "", first
    for heading, body in zip(parts[::2], parts[1::2], strict=True):
        outside = re.search(r"\n\S", body)
        if style == "GOOGLE" and outside and body[: outside.start()].strip():
            yield heading, body[: outside.start()].strip("\n")
            yield "", body[outside.start() :]
        else:
            yield heading, body.strip("\n")


def _entries(text: str) -> list[str]:
    """Each line at the margin, with the lines that are indented under it."""
    margin = re.match(r" *", text.lstrip("\n"))
    assert margin
    text = re.sub(rf"^ {{0,{len(margin[0])}}}", "", text, flags=re.MULTILINE)
    entries = re.split(r"^(?=\S)", text, flags=re.MULTILINE)
    return [entry.strip() for entry in entries if entry.strip()]


def _parse_entry(entry: str, style: str) -> Any:
    """The parameter that one entry describes, if it does."""
    from docstring_parser import DocstringStyle, ParseError, parse

    if style == "GOOGLE":
        entry = re.sub(r"^(\w+) ?（([^）\n]*)）", r"\1 (\2)", entry)
        entry = re.sub(r"^(\w+( ?\([^)\n]*\))?) ?：", r"\1:", entry)
        entry = re.sub(r"^(\w+) +:", r"\1:", entry)
        entry = "Args:\n" + textwrap.indent(entry, "    ")
    elif style == "NUMPYDOC":
        entry = f"Parameters\n----------\n{entry}"
    try:
        params = parse(f"Summary\n{entry}", DocstringStyle[style]).params
    except ParseError:
        return None
    return params[0] if params and params[0].arg_name else None


def _is_within(part: str, whole: str) -> bool:
    return "".join(part.split()) in "".join(whole.split())


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))

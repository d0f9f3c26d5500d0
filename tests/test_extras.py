"""What is said when an extra is not installed."""

import importlib.util
from pathlib import Path

import pytest

import plainloop
from plainloop import Sessions, UsageError
from plainloop.tools import MCP, Memory, Python


@pytest.mark.parametrize(
    ("make", "extra"),
    [
        (Python, "code"),
        (lambda: MCP(["server"]), "mcp"),
        (lambda: Memory(embeddings="local"), "embeddings"),
        (lambda: Sessions("postgresql://localhost/app"), "cluster"),
    ],
)
def test_a_missing_extra_is_installed_from_the_source_folder(monkeypatch, make, extra):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match=rf"pip install '\.\[{extra}]' in plainloop's source"):
        make()


def test_only_one_place_says_how_to_install():
    files = Path(plainloop.__file__).parent.rglob("*.py")
    assert [f.name for f in files if "pip install" in f.read_text("utf-8")] == ["errors.py"]

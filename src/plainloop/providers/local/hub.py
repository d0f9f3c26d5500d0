"""Downloads from Hugging Face that carry on where they stopped, even in a new process.

The hub's own `hf_hub_download` starts again each time, which is too much to lose of 5 GB.
"""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple


class Remote(NamedTuple):
    name: str
    size: int
    sha256: str | None  # known for large files


def list_files(repo: str) -> list[Remote]:
    from huggingface_hub import RepoFile, list_repo_tree

    with _explained(repo):
        files = [entry for entry in list_repo_tree(repo) if isinstance(entry, RepoFile)]
    return [Remote(f.path, f.size, f.lfs.sha256 if f.lfs else None) for f in files]


def download(repo: str, file: Remote, folder: Path) -> Path:
    from huggingface_hub import hf_hub_url
    from huggingface_hub.file_download import http_get
    from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

    folder.mkdir(exist_ok=True)
    path = folder / Path(file.name).name
    if path.exists() and path.stat().st_size == file.size:
        return path
    part = path.with_name(f"{path.name}.part")
    with part.open("ab") as output, _explained(repo):
        http_get(
            hf_hub_url(repo, file.name),
            output,
            resume_size=output.tell(),
            headers=build_hf_headers(),
            expected_size=file.size,
            displayed_filename=path.name,
            tqdm_class=lambda **options: progress(hidden=file.size < 10**6, **options),  # type: ignore[arg-type]
        )
    with part.open("rb") as received:
        intact = (
            not file.sha256 or hashlib.file_digest(received, "sha256").hexdigest() == file.sha256
        )
    if not intact:
        part.unlink()
        raise ValueError(
            f"{file.name} arrived damaged, and was deleted. Run again to fetch it anew."
        )
    return part.replace(path)


def progress(*, hidden: bool = False, **options: Any) -> Any:
    """A bar in a terminal, and an occasional line in a log."""
    from tqdm import tqdm

    options.pop("name", None)
    options.update(disable=hidden, mininterval=0.2 if sys.stderr.isatty() else 10)
    return tqdm(**options)


@contextmanager
def _explained(repo: str) -> Iterator[None]:
    import httpx2

    try:
        yield
    except httpx2.HTTPError as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404):
            raise PermissionError(
                f"the hub does not serve {repo} (HTTP {status}). Check the name, or set HF_TOKEN."
            ) from None
        raise ConnectionError(
            f"downloading {repo} failed ({error}). "
            "Run again to carry on, or set HF_ENDPOINT to a mirror."
        ) from None

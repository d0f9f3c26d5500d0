"""The program that pdf.py runs. It takes a PDF on stdin, and prints what it finds as JSON.

It imports nothing of plainloop, so that it starts quickly.
"""

import json
import sys
from contextlib import suppress
from io import BytesIO
from typing import Any


def read(data: bytes, job: dict[str, Any]) -> dict[str, Any]:
    from pypdf import PdfReader

    reader = PdfReader(BytesIO(data))
    # One that only restricts printing or copying opens with an empty password.
    if reader.is_encrypted and not reader.decrypt(""):
        return {"problem": "encrypted"}
    if not reader.pages:
        return {"problem": "damaged"}
    if len(reader.pages) > job["pages"]:
        return {"problem": "pages"}
    if not job["wants_text"]:
        return {"pages": [""] * len(reader.pages)}

    pages = []
    size = 0
    for page in reader.pages:
        pages.append(page.extract_text().strip())
        size += len(pages[-1])
        if size > job["characters"]:
            return {"problem": "characters"}
    return {"pages": pages}


def limit_itself(job: dict[str, Any]) -> None:
    """The limit on time also ends it if its parent is killed. Not every system has these."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        resource.setrlimit(resource.RLIMIT_CPU, (job["seconds"], job["seconds"]))
        resource.setrlimit(resource.RLIMIT_AS, (job["memory"], job["memory"]))


def main() -> None:
    from pypdf.errors import DependencyError, LimitReachedError

    job = json.loads(sys.argv[1])
    limit_itself(job)
    try:
        found = read(sys.stdin.buffer.read(), job)
    except (MemoryError, LimitReachedError):
        found = {"problem": "effort"}
    except DependencyError:
        found = {"problem": "extra"}
    except Exception:  # a file can be wrong in any way
        found = {"problem": "damaged"}
    json.dump(found, sys.stdout)


if __name__ == "__main__":
    main()

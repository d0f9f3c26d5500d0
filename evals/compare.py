"""pydantic-ai on the same cases and local model, graded by the code of `plainloop eval`."""

import json
import subprocess
import sys
import time
from pathlib import Path

from plainloop import Call, Model, Usage
from plainloop.cli.evaluating import report, tell
from plainloop.evaluation.cases import choose, read_cases
from plainloop.evaluation.grading import Outcome, grade
from plainloop.providers.local import serve
from plainloop.runtime.blocking import block_on

HERE = Path(__file__).parent


def main(*only):
    results, pipes = [], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    server = block_on(serve("", Model("local")._settings.window))
    with subprocess.Popen(
        [HERE.parent / ".venv/peers/bin/python", HERE / "peer.py"], **pipes
    ) as peer:
        print(json.dumps(server), file=peer.stdin)
        for case in choose(read_cases(HERE / "cases.jsonl"), only, []):
            started = time.monotonic()
            print(json.dumps(case.input), file=peer.stdin, flush=True)
            told = json.loads(peer.stdout.readline())
            told["calls"] = [Call(id="", result=None, **call) for call in told["calls"]]
            told["usage"], told["seconds"] = Usage(**told["usage"]), time.monotonic() - started
            results.append(graded := grade(case, Outcome(**told)))
            tell(graded)
    print(report(results))


if __name__ == "__main__":
    main(*sys.argv[1:])

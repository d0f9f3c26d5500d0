"""Two idle services side by side, with 100 waiting runs and with 10,000: idle.py URL STORE STORE.

It prints both services' figures for each of the ROWS.
"""

import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.error import URLError
from urllib.request import Request, urlopen

import psutil

from plainloop.runtime.blocking import block_on
from plainloop.server import Keys
from plainloop.stores import open_store

ROWS = [
    ("Memory of the service that ran them", "MB"),
    ("Its CPU in an idle minute, with PostgreSQL's", "ms"),
    ("Memory after a restart", "MB"),
    ("Its CPU in an idle minute, with PostgreSQL's", "ms"),
]
COUNTS = 100, 10_000
AT_ONCE = 10
IDLE_SECONDS = 60


class Service:
    def __init__(self, process, port, store):
        self._process, self._url = process, f"http://127.0.0.1:{port}/v1"
        self._key, self._store = Keys(store).create("bench"), store

    def ask(self, path, body=None):
        headers = {"Authorization": f"Bearer {self._key}", "Content-Type": "application/json"}
        request = Request(f"{self._url}/{path}", body and json.dumps(body).encode(), headers)
        with urlopen(request) as response:
            return response.read()

    def wait_until_ready(self):
        while self._process.poll() is None:
            with suppress(URLError):
                return self.ask("runs?limit=1")
            time.sleep(0.1)
        sys.exit("The service did not start.")

    def add_a_waiting_run(self, _):
        run = json.loads(self.ask("runs", {"agent": "agent", "input": "steps=2"}))
        stream = self.ask(f"runs/{run['id']}/events")
        (pending,) = json.loads(stream.rpartition(b"\ndata: ")[2])["data"]["pending"]
        assert pending["expires"] > time.time() + 86_400

    def megabytes(self):
        return self._process.memory_info().rss / 2**20

    def processes(self):
        """A query that read every waiting run would cost PostgreSQL, and not the service."""
        if "://" not in self._store:
            return [self._process]
        query = """SELECT pid FROM pg_stat_activity WHERE datname = current_database()
            AND backend_type = 'client backend' AND pid != pg_backend_pid()"""
        rows = block_on(open_store(self._store).db.select(query))
        return [self._process, *(psutil.Process(pid) for (pid,) in rows)]


@contextmanager
def serving(url, store):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    agent = Path(__file__).with_name("waiting_agent.py")
    command = [sys.executable, "-m", "plainloop", "serve", "--agent", agent, "--store", store]
    options = {"env": {**os.environ, "BENCH_MODEL_URL": url}, "stderr": subprocess.DEVNULL}
    with psutil.Popen([*command, "--port", str(port)], **options) as process:
        try:
            service = Service(process, port, store)
            service.wait_until_ready()
            yield service
        finally:
            process.terminate()


def milliseconds(processes):
    return 1000 * sum(sum(process.cpu_times()[:2]) for process in processes)


def when_idle(*services):
    """Both in the same minute, so that a busy host slows them alike."""
    time.sleep(5)  # for the last runs' connections to close
    groups = [service.processes() for service in services]
    before = [milliseconds(group) for group in groups]
    time.sleep(IDLE_SECONDS)
    cpu = [milliseconds(group) - spent for group, spent in zip(groups, before, strict=True)]
    return [*(service.megabytes() for service in services), *cpu]


def main(url, small, large):
    with serving(url, small) as few, serving(url, large) as many:
        for service, count in zip((few, many), COUNTS, strict=True):
            with ThreadPoolExecutor(AT_ONCE) as clients:
                list(clients.map(service.add_a_waiting_run, range(count)))
        print(*when_idle(few, many))
    with serving(url, small) as few, serving(url, large) as many:
        print(*when_idle(few, many))


if __name__ == "__main__":
    main(*sys.argv[1:])

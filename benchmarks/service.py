"""Streamed runs against one `plainloop serve`: service.py URL STORE COUNT.

Prints the seconds from the first submission to the last end, the service's CPU seconds in that
time, its peak memory in MB, and the CPU seconds of a bare loop that makes the same requests.
"""

import asyncio
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import aiohttp
import psutil
import runners
import uvloop
from client import allow_many_connections, peak_megabytes

from plainloop.server import Keys

STEPS = 5


async def run(http):
    task = {"agent": "agent", "input": f"steps={STEPS} slowly"}
    async with http.post("/v1/runs", json=task) as response:
        assert response.status == 202, await response.text()
        id = (await response.json())["id"]
    async with http.get(f"/v1/runs/{id}/events") as response:
        stream = await response.read()
    assert stream.count(b"event: reply") == STEPS
    end = json.loads(stream.rpartition(b"\ndata: ")[2])
    assert end["data"]["output"] == f"Read {STEPS - 1} pages.", end


async def measure(port, key, service, count):
    options = {"connector": aiohttp.TCPConnector(limit=0), "timeout": aiohttp.ClientTimeout()}
    headers = {"Authorization": f"Bearer {key}"}
    async with aiohttp.ClientSession(
        f"http://127.0.0.1:{port}", headers=headers, **options
    ) as http:
        for _ in range(300):
            try:
                await run(http)
                break
            except aiohttp.ClientConnectorError:
                await asyncio.sleep(0.1)
        began, cpu = time.perf_counter(), sum(service.cpu_times()[:2])
        await asyncio.gather(*(run(http) for _ in range(count)))
        return time.perf_counter() - began, sum(service.cpu_times()[:2]) - cpu


async def bare(url, count):
    run, began = runners.bare(url, None), time.process_time()
    await asyncio.gather(*(run(f"steps={STEPS} slowly") for _ in range(500)))
    await run.close()
    return (time.process_time() - began) * count / 500


def main(url, store, count):
    allow_many_connections()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    key, agent = Keys(store).create("bench"), Path(__file__).with_name("served.py")
    command = [sys.executable, "-m", "plainloop", "serve", "--agent", agent, "--store", store]
    options = {"env": {**os.environ, "BENCH_MODEL_URL": url}, "stderr": subprocess.DEVNULL}
    with psutil.Popen([*command, "--port", str(port)], **options) as service:
        try:
            figures = uvloop.run(measure(port, key, service, int(count)))
            memory = peak_megabytes(service.pid)
        finally:
            service.terminate()
    print(*figures, memory, uvloop.run(bare(url, int(count))))


if __name__ == "__main__":
    main(*sys.argv[1:])

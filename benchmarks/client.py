"""One measurement, in a process of its own: client.py URL STORE RUNNER STEPS RUNS [at-once].

Prints the CPU seconds and the peak MB up to the first answer. Then, for the runs after it, the CPU
seconds of a step and the seconds that they took by the clock.
"""

import asyncio
import resource
import sys
import time

import runners


def peak_megabytes(process="self"):
    """Not ru_maxrss, which starts from the parent's."""
    with open(f"/proc/{process}/status") as status:
        return int(status.read().partition("VmHWM:")[2].split()[0]) / 1024


def allow_many_connections():
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)


async def checked(run, steps, pace=""):
    answer = await run(f"steps={steps} whole {pace}")
    assert answer == f"Read {steps - 1} pages.", answer


async def main(url, store, runner, steps, runs, at_once=None):
    run, steps, runs = getattr(runners, runner)(url, store), int(steps), int(runs)
    await checked(run, 2)
    first, memory, began = time.process_time(), peak_megabytes(), time.perf_counter()
    if at_once:
        await asyncio.gather(*(checked(run, steps, "slowly") for _ in range(runs)))
    else:
        for _ in range(runs):
            await checked(run, steps)
    cpu = (time.process_time() - first) / (steps * runs)
    print(first, memory, cpu, time.perf_counter() - began)
    if hasattr(run, "close"):
        await run.close()


if __name__ == "__main__":
    allow_many_connections()
    asyncio.run(main(*sys.argv[1:]))

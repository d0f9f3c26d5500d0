"""What the loop costs with its journal on disk: `make bench`."""

import compileall
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
REPEATS = 5


def measure(script, url, *arguments):
    # Here and not in the system's temporary folder, which is often in memory.
    with tempfile.TemporaryDirectory(dir=HERE) as folder:
        command = [sys.executable, HERE / script, url, f"{folder}/a.db", *map(str, arguments)]
        return [float(number) for number in subprocess.check_output(command).split()]


def compare(label, url, kind, steps, runs, column):
    """The two take turns, so that a busy moment affects both."""
    pairs = [
        [measure("client.py", url, which, steps, runs)[column] for which in (kind, "bare")]
        for _ in range(REPEATS)
    ]
    ours, bare = (statistics.median(values) * 1000 for values in zip(*pairs, strict=True))
    print(f"| {label} | {ours:.2f} ms | {bare:.2f} ms | {ours / bare:.1f}x |")


def speed(url):
    print("| CPU | plainloop | Bare loop | Ratio |\n|---|---|---|---|")
    compare("Per step, 10-step runs", url, "read-only", 10, 60, column=1)
    compare("Per step, 200-step runs", url, "read-only", 200, 3, column=1)
    compare("Per step, 10-step runs, each call synced to disk", url, "synced", 10, 60, column=1)
    compare("From process start to the first answer", url, "read-only", 1, 1, column=0)


def storage(url):
    short, long = (measure("storage.py", url, steps) for steps in (200, 2000))
    print("\n| One session | 200 steps | 2,000 steps | Ratio |\n|---|---|---|---|")
    for column, (label, scale, unit) in enumerate(
        [("On disk", 0.001, "KB"), ("CPU to resume", 1000, "ms")]
    ):
        small, large = short[column] * scale, long[column] * scale
        print(f"| {label} | {small:,.0f} {unit} | {large:,.0f} {unit} | {large / small:.1f}x |")


def main():
    compileall.compile_dir(HERE.parent / "src", quiet=True)  # as an installed package is
    with subprocess.Popen(
        [sys.executable, HERE / "server.py"], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            url = server.stdout.readline().strip()
            speed(url)
            storage(url)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()

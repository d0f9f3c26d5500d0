"""The child process: fetch the model, serve it on loopback, and exit when the parent does.

It reads one line of orders from stdin, and writes one line to stdout: its URL, or an error.
"""

import json
import os
import re
import sys
import threading
from pathlib import Path
from typing import Any

from plainloop.providers.local.files import model_file, models_folder


def main() -> None:
    orders = json.loads(sys.stdin.readline())
    watchdog = threading.Thread(target=_exit_with_parent)
    watchdog.start()
    report = os.fdopen(os.dup(1), "w")
    try:
        server = _start(model_file(orders["source"]), orders["window"], orders["key"])
        print(json.dumps({"url": f"{server.listening_address}/v1"}), file=report, flush=True)
    except Exception as error:
        print(json.dumps({"error": " ".join(str(error).split())}), file=report, flush=True)
    watchdog.join()


def _exit_with_parent() -> None:
    sys.stdin.read()
    os._exit(0)


def _start(model: Path, window: int, key: str) -> Any:
    log = models_folder() / "server.log"
    with log.open("w") as file:  # llama.cpp writes a great deal, straight to the descriptors
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    import psutil
    import xllamacpp

    settings = xllamacpp.CommonParams()
    settings.model.path = str(model)
    settings.hostnames, settings.port, settings.api_keys = ["127.0.0.1"], 0, [key]
    settings.n_ctx, settings.n_parallel, settings.cache_ram_mib = window, 1, 1024
    settings.use_jinja, settings.warmup, settings.ui = True, False, False
    usable = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    # Past a few, sharing a core only slows the threads down.
    threads = min(usable, max(4, psutil.cpu_count(logical=False) or 1))
    settings.cpuparams.n_threads = settings.cpuparams_batch.n_threads = threads
    if family := re.search("smollm([23])", model.name.lower()):
        # Their own templates leave out past tool calls, and SmolLM3's puts the date in the prefix.
        template = Path(__file__).with_name("smollm.jinja").read_text("utf-8")
        settings.chat_template = f"{{%- set generation = {family[1]} -%}}{template}"
    try:
        return xllamacpp.Server(settings)
    except RuntimeError:
        raise ValueError(f"llama.cpp cannot load {model}. Its log is {log}.") from None


if __name__ == "__main__":
    main()

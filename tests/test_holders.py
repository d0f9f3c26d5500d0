"""Who holds a session or a job: across forks and machines, and when the clock steps."""

import subprocess
import sys

import pytest

from plainloop import Agent, SessionBusy
from plainloop.testing import ScriptedModel

HOLD_AND_DIE = """
import asyncio, pathlib, sys
from plainloop.stores import holders, open_store
holders._BOOT_ID = pathlib.Path(sys.argv[2])
asyncio.run(open_store(sys.argv[1]).acquire("", sys.argv[3], create=True))
"""

FORK_AND_START = """
import asyncio, os
from plainloop import Agent
from plainloop.server import create_app
from plainloop.stores.holders import is_active

service = create_app({"a": Agent("local")}, store="a.db", queue="QUEUE").state.service

async def start():
    service.start()
    holder = service.worker.holder
    print(is_active(holder, 1), holder.split()[-1], service._cluster._id, flush=True)
    os._exit(0)

for _ in range(2):
    if not os.fork():
        asyncio.run(start())
    os.wait()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux gives each boot an id")
def test_a_process_id_counts_only_on_its_own_machine_whatever_the_host_name(any_store, tmp_path):
    (other_boot := tmp_path / "boot_id").write_text("another-machine\n")
    for boot, session in (("/proc/sys/kernel/random/boot_id", "here"), (other_boot, "there")):
        subprocess.run([sys.executable, "-c", HOLD_AND_DIE, any_store, boot, session], check=True)
    agent = Agent(ScriptedModel("Hi.", "Hi."), store=any_store)
    assert agent.run_sync("Go", session="here").output == "Hi."
    with pytest.raises(SessionBusy):
        agent.run_sync("Go", session="there")


def test_each_process_of_an_app_that_was_built_before_a_fork_is_known_apart(redis):
    program = FORK_AND_START.replace("QUEUE", redis.url)
    lines = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()
    (alive, holder, sender), (also_alive, other_holder, other_sender) = map(str.split, lines)
    assert alive == also_alive == "True"
    assert holder != other_holder and sender != other_sender

"""The processes that act on the store. Each takes orders from a pipe, and answers on it."""

import asyncio
import multiprocessing
import os
import random
import signal
import socket
import time
import traceback
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path

import uvicorn
from support.kills import PRELOADED, finding_tests

from plainloop import PlainloopError
from plainloop.cli import _app
from plainloop.server import create_app
from plainloop.service import service
from plainloop.stores import base, unread
from plainloop.stores.store import Store
from simulation import agent, sabotage
from simulation.witnesses import outcome_of

LEASE_SECONDS = 1.5

processes = multiprocessing.get_context("forkserver")
_posted = ContextVar("posted")  # a future, for the steering message that this task sends


class Actor:
    """The controller's hold on one process."""

    def __init__(self, role, world):
        self.role, self._world, self._answers = role, world, {}
        # Clients queue on it while the service restarts.
        self.listener = socket.create_server(("127.0.0.1", 0)) if role == "service" else None
        self.start()

    def start(self):
        self._pipe, theirs = processes.Pipe()
        world = self._world
        settings = os.getcwd(), world.environment(), world.clock, world.sabotage, self.listener
        self._process = processes.Process(target=_main, args=(self.role, theirs, *settings))
        processes.set_forkserver_preload(PRELOADED)
        with theirs, finding_tests():
            self._process.start()
        asyncio.get_running_loop().add_reader(self._pipe, self._hear)

    async def order(self, name, **arguments):
        """What it answers, or None if it is killed first."""
        number = random.random()
        answer = self._answers[number] = asyncio.get_running_loop().create_future()
        self._pipe.send((number, name, arguments))
        return await answer

    def _hear(self):
        try:
            number, answer = self._pipe.recv()
        except EOFError:
            self._world.found.append(f"a {self.role} died by itself")
            self.kill()
            self.start()
        else:
            self._answers.pop(number).set_result(answer)

    def signal(self, number):
        with suppress(ProcessLookupError):
            os.kill(self._process.pid, number)

    def kill(self):
        asyncio.get_running_loop().remove_reader(self._pipe)
        self.signal(signal.SIGKILL)
        self._process.join()
        self._process.close()
        self._pipe.close()
        while self._answers:
            self._answers.popitem()[1].set_result(None)


def _main(role, pipe, folder, environment, clock, fault, listener):
    os.chdir(folder)
    os.environ.update(environment)
    with open("actors.log", "a") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    real_time = time.time
    time.time = lambda: real_time() + clock.value
    base.LEASE_SECONDS = LEASE_SECONDS
    sabotage.take_out(fault)
    _stumble()
    if role == "command line":
        _command_line(pipe)
    elif role == "library":
        asyncio.run(_library(pipe))
    else:
        _hurry_chores()
        config = uvicorn.Config(create_app({"shop": agent.make()}), log_config=None)
        uvicorn.Server(config).run([listener])


def _stumble():
    """Now and then a process is slow to take or give up a lease, which widens every race."""

    def slowed(work):
        async def slow(*arguments, **options):
            await asyncio.sleep(random.choice([0, 0, 0.002, 0.03]))
            return await work(*arguments, **options)

        return slow

    for name in ("acquire", "claim_key", "release"):
        setattr(Store, name, slowed(getattr(Store, name)))


def _hurry_chores():
    """Deadlines here are shorter than the second between a service's looks at them."""
    for_ever = service._for_ever
    service._for_ever = lambda chore, pause: for_ever(chore, 0.2 if pause == 1 else pause)


def _command_line(pipe):
    Path(f"agent{os.getpid()}.py").write_text("from simulation.agent import make\nagent = make()")
    app = _app()
    while True:
        number, _, arguments = pipe.recv()
        words = [*arguments["words"], "--store", os.environ["STORE"]]
        if words[0] in ("run", "resume", "approve", "deny", "answer"):
            words += ["--agent", f"agent{os.getpid()}.py"]
        try:
            answer = app(words, exit_on_error=False)
        except Exception as error:
            answer = _told(error)
        pipe.send((number, answer))


async def _library(pipe):
    library, tasks = _Library(), set()

    async def obey(number, name, arguments):
        try:
            answer = await getattr(library, name)(**arguments)
        except Exception as error:
            answer = _told(error)
        pipe.send((number, answer))

    def hear():
        tasks.add(task := asyncio.create_task(obey(*pipe.recv())))
        task.add_done_callback(tasks.discard)

    asyncio.get_running_loop().add_reader(pipe, hear)
    await asyncio.Future()


def _told(error):
    if isinstance(error, PlainloopError):
        return f"{type(error).__name__}: {error}"
    return "unexpected: " + "".join(traceback.format_exception(error))


class _Library:
    def __init__(self):
        self._agent = agent.make()
        self._post, unread.post = unread.post, self._post_and_tell

    async def _post_and_tell(self, store, user, session, message, *more):
        """A sender may be killed long after its message was stored, and before it is answered."""
        receipt = await self._post(store, user, session, message, *more)
        with open("posted.log", "a") as log:
            log.write(f"{message['text']}\n")
        _posted.get().set_result(None)
        return receipt

    async def steer(self, notes, keyed, **options):
        """Each is sent as soon as the one before is stored or answered. An error ends that."""

        async def send(note):
            try:
                return await self.message(note, steer=True, key=note if keyed else None, **options)
            except Exception as error:
                return _told(error)

        sending = []
        for note in notes:
            _posted.set(posted := asyncio.Future())
            sending.append(task := asyncio.create_task(send(note)))
            await asyncio.wait([posted, task], return_when=asyncio.FIRST_COMPLETED)
            if task.done() and outcome_of(task.result()) != "taken":
                break
        return await asyncio.gather(*sending)

    async def message(self, task, **options):
        return (await self._agent.run(task, **options)).status

    async def resume(self, session, impostor=False, **options):
        runner = agent.make("impostor") if impostor else self._agent
        return (await runner.resume(session, **options)).status

    async def cancel(self, session, user):
        return await self._agent.cancel(session, user=user)

    async def delete(self, session, user):
        await asyncio.to_thread(self._agent.sessions.delete, session, user=user)

    async def abandon(self, task, session, user, after):
        """Cancel a task over and over, as a web framework does when its client leaves."""
        running = asyncio.create_task(self._agent.run(task, session=session, user=user))
        await asyncio.sleep(after)
        while running.cancel():  # noqa: ASYNC110
            await asyncio.sleep(0)
        with suppress(asyncio.CancelledError):
            await running
        listed = await asyncio.to_thread(self._agent.sessions.list, user=user)
        return next((info.status for info in listed if info.id == session), "never begun")

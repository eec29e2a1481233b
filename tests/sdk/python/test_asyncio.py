"""The asyncio form: the tests of both, through an adapter that blocks, and then cancellation."""

import asyncio
import inspect
import threading
import unittest

import stockade
from both_forms import BINARY, LARGE, BothForms, wait_until

LOOP = asyncio.new_event_loop()
threading.Thread(target=LOOP.run_forever, daemon=True).start()


def start(awaitable):
    async def work():
        return await awaitable

    return asyncio.run_coroutine_threadsafe(work(), LOOP)


def blocking(value):
    if inspect.isawaitable(value):
        value = start(value).result()
    is_asynchronous = isinstance(value, (stockade.AsyncSandbox, stockade.AsyncProcess)) or inspect.isasyncgen(value)
    return Adapter(value) if is_asynchronous else value


class Adapter:
    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        value = getattr(self.inner, name)
        return (lambda *arguments, **options: blocking(value(*arguments, **options))) if callable(value) else value

    def __enter__(self):
        return self.__aenter__()

    def __exit__(self, *error):
        return self.__aexit__(*error)

    def __iter__(self):
        return self

    def __next__(self):
        try:
            return blocking(anext(aiter(self.inner)))
        except StopAsyncIteration:
            raise StopIteration from None


def methods(kind):
    """Each public name, with its parameters."""
    members = {name: member for name, member in inspect.getmembers(kind) if not name.startswith("_")}
    return {name: callable(member) and inspect.signature(member).parameters for name, member in members.items()}


class Asyncio(BothForms, unittest.TestCase):
    Sandbox = Adapter(stockade.AsyncSandbox)
    CREATE_TWO = (
        "from asyncio import run; from stockade import AsyncSandbox\n"
        "kept = run(AsyncSandbox.create(detached=True)); tied = run(AsyncSandbox.create())"
    )

    def test_the_two_forms_have_the_same_methods(self):
        self.assertEqual(methods(stockade.AsyncSandbox), methods(stockade.Sandbox))
        self.assertEqual(methods(stockade.AsyncProcess) | {"wait": None}, methods(stockade.Process) | {"wait": None})

    def test_many_commands_run_at_once(self):
        words = [str(number) for number in range(40)]

        async def all_at_once():
            return await asyncio.gather(*(self.sandbox.inner.run(["cat"], input=word) for word in words))

        self.assertEqual([result.stdout for result in blocking(all_at_once())], words)

    def test_cancelling_run_kills_the_command(self):
        running = start(self.sandbox.inner.run(["sleep", "602"], input=LARGE))
        wait_until(lambda: self.is_running("602"))
        running.cancel()
        wait_until(lambda: not self.is_running("602"))

    def test_cancelling_a_write_or_a_wait_loses_nothing(self):
        process = self.sandbox.spawn("echo early; until test -e go; do sleep 0.02; done; wc -c")
        for waiting in [process.inner.write(LARGE), process.inner.wait()]:
            self.assertRaises(asyncio.TimeoutError, blocking, asyncio.wait_for(waiting, 0.1))
        self.sandbox.write_file("go", "")
        process.close_stdin()
        self.assertEqual(process.wait().stdout, f"early\n{len(LARGE)}\n")

    def test_cancelling_create_leaves_no_sandbox(self):
        slow = self.workspace / "slow"
        slow.write_text(f'#!/bin/sh\ntouch waiting\nuntil test -e go; do sleep 0.02; done\n{BINARY} "$@"\ntouch started')
        slow.chmod(0o755)
        creating = start(stockade.AsyncSandbox.create(workspace=self.workspace, binary=slow, detached=True))
        wait_until((self.workspace / "waiting").exists)
        creating.cancel()
        blocking(asyncio.sleep(0))
        (self.workspace / "go").touch()
        wait_until((self.workspace / "started").exists)
        wait_until(lambda: not self.running())


unittest.main()

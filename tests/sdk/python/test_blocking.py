"""The blocking form: the tests of both, and what only threads and interrupts can do."""

import gc
import os
import signal
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor

import stockade
from both_forms import BothForms, wait_until


class Blocking(BothForms, unittest.TestCase):
    Sandbox = stockade.Sandbox
    CREATE_TWO = "from stockade import Sandbox; kept = Sandbox.create(detached=True); tied = Sandbox.create()"

    def test_threads_share_a_sandbox_and_leave_no_descriptor(self):
        gc.collect()
        before = set(os.listdir("/proc/self/fd"))
        words = [str(number) for number in range(40)]
        with ThreadPoolExecutor(8) as pool:
            processes = list(pool.map(lambda word: self.sandbox.spawn(["cat"], input=word), words))
            self.assertEqual(list(pool.map(lambda process: process.wait().stdout, processes)), words)
        self.assertLessEqual(len(os.listdir("/proc/self/fd")), len(before))

    def test_a_wait_that_runs_out_leaves_the_command_and_its_output(self):
        process = self.sandbox.spawn("echo early; cat")
        self.assertRaises(TimeoutError, process.wait, 0.05)
        self.assertRaises(TimeoutError, process.wait, 0)
        process.close_stdin()
        self.assertEqual(process.wait(600).stdout, "early\n")
        with self.sandbox.spawn(["yes"]) as endless:
            self.assertRaises(TimeoutError, endless.wait, 0.05)

    def test_an_interrupt_kills_the_command(self):
        def interrupt():
            wait_until(lambda: self.is_running("602"))
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

        signal.signal(signal.SIGUSR1, signal.default_int_handler)
        threading.Thread(target=interrupt).start()
        self.assertRaises(KeyboardInterrupt, self.sandbox.run, ["sleep", "602"])
        wait_until(lambda: not self.is_running("602"))

    def test_another_thread_can_end_the_events(self):
        with ThreadPoolExecutor() as pool:
            with self.sandbox.events() as events:
                self.assertEqual(next(events).record["event"], "start")
                rest = pool.submit(list, events)
                self.sandbox.run("true")
            self.assertNotIn("end", [event.record["event"] for event in rest.result()])


unittest.main()

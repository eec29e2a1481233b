"""The tests that the blocking and the asyncio form must both pass. They are written for the blocking one."""

import errno
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import stockade

HOME = Path.home()
BINARY = os.environ["STOCKADE_BINARY"]
# Over the limit on a line, and over every buffer on the way.
LARGE = os.urandom(1024) * 3000
FETCH = ["curl", "-fsS", "https://api.test/"]
RELEASE = ["curl", "-sS", "-d", "version=1.2", "https://api.test/releases"]


def wait_until(holds):
    """The bound only keeps a broken test from hanging."""
    for _ in range(3000):
        if holds():
            return
        time.sleep(0.02)
    raise AssertionError("gave up waiting")


def first(events, kind):
    return next(event for event in events if event.type == kind)


class BothForms:
    """A subclass sets `Sandbox`. `self.sandbox` is shared by the tests that do not change it."""

    @classmethod
    def setUpClass(cls):
        cls.sandbox = cls.Sandbox.create(workspace=tempfile.mkdtemp(dir=HOME))
        cls.addClassCleanup(cls.sandbox.close)

    def setUp(self):
        self.workspace = Path(tempfile.mkdtemp(dir=HOME))

    def create(self, **options):
        sandbox = self.Sandbox.create(workspace=self.workspace, **options)
        self.addCleanup(self.stop, sandbox)
        return sandbox

    def stop(self, sandbox):
        with suppress(stockade.EndedError):
            sandbox.stop()

    def running(self):
        return [info.id for info in self.Sandbox.list(workspace=self.workspace)]

    def is_running(self, word):
        """Whether a process of the shared sandbox has this argument."""
        return f"\0{word}\0" in self.sandbox.run("cat /proc/[0-9]*/cmdline").stdout

    def fails(self, kind, code, words, function, *arguments, **options):
        with self.assertRaisesRegex(kind, words) as caught:
            function(*arguments, **options)
        self.assertEqual(caught.exception.code, code)
        return caught.exception

    def test_the_timeline_is_marked_read_and_undone_during_the_session_and_after_it(self):
        sandbox = self.create()
        sandbox.write_file("a", "good\n")
        mark = sandbox.checkpoint("it works")
        sandbox.run("echo bad > a", check=True)
        self.assertEqual([(row.message, row.paths) for row in sandbox.timeline()], [(None, ("a",)), ("it works", ("a",))])
        self.assertIn("-good\n+bad", sandbox.diff(start=mark))
        self.assertEqual(sandbox.undo(to=mark, dry_run=True), stockade.UndoResult(("a",), (), ()))
        sandbox.undo(to=mark)
        self.assertEqual((self.workspace / "a").read_text(), "good\n")
        sandbox.stop()
        (self.workspace / "a").write_text("mine\n")
        self.fails(stockade.ConflictError, "conflict", "- a", sandbox.undo)
        self.assertEqual(sandbox.undo("a", force=True).conflicts, ("a",))

    def test_output_and_exit_code_are_captured(self):
        result = self.sandbox.run("echo out; echo err >&2; exit 3")
        self.assertEqual(result, stockade.CommandResult(3, None, False, "out\n", "err\n", (), b"out\n", b"err\n"))
        merged = self.sandbox.run("echo 1; echo 2 >&2; echo 3", merge_output=True)
        self.assertEqual((merged.stdout, merged.stderr), ("1\n2\n3\n", ""))

    def test_a_list_is_not_read_by_a_shell_and_may_hold_any_bytes(self):
        result = self.sandbox.run(["printf", "%s|", "$HOME; é", b"\xff", Path("a b"), "\udcfe"])
        self.assertEqual(result.stdout_bytes, "$HOME; é|".encode() + b"\xff|a b|\xfe|")

    def test_the_folder_and_the_variables_are_the_command_s_own(self):
        self.sandbox.run(["mkdir", "sub"], check=True)
        script = 'echo "$PWD $WORD"'
        self.assertEqual(self.sandbox.run(script, cwd="sub", env={"WORD": "é"}).stdout, f"{self.sandbox.workspace}/sub é\n")
        self.assertEqual(self.sandbox.run(script).stdout, f"{self.sandbox.workspace} \n")

    def test_a_missing_program_says_so(self):
        result = self.sandbox.run(["no-such-program"])
        self.assertEqual(result.exit_code, 127)
        self.assertIn("no-such-program", "".join(result.notes))

    def test_check_raises_with_the_result(self):
        error = self.fails(stockade.CommandError, "command", "4\nwhy", self.sandbox.run, "echo why >&2; exit 4", check=True)
        self.assertEqual(error.result.exit_code, 4)

    def test_a_bad_call_has_its_code(self):
        self.fails(stockade.InvalidError, "invalid", "command", self.sandbox.run, [])
        self.fails(stockade.TooLargeError, "too_large", ".", self.sandbox.run, ["echo", "x" * 3_000_000])
        self.assertRaises(TypeError, self.sandbox.run, ["cat"], input=5)

    def test_large_input_and_output_at_once_do_not_deadlock(self):
        self.assertTrue(self.sandbox.run(["cat"], input=LARGE).stdout_bytes == LARGE)
        process = self.sandbox.spawn(["cat"])
        process.write(LARGE)
        process.close_stdin()
        self.assertTrue(process.wait().stdout_bytes == LARGE)

    def test_input_need_not_be_read_or_given(self):
        for _ in range(5):
            self.assertEqual(self.sandbox.run(["head", "-c", "2"], input=b"ab" + LARGE).stdout, "ab")
        self.assertEqual(self.sandbox.run(["cat"]).stdout, "")
        process = self.sandbox.spawn(["true"])
        process.write(LARGE)
        self.assertEqual(process.wait().exit_code, 0)
        process.write("late")

    def test_input_flows_while_nobody_waits(self):
        self.sandbox.spawn("cat > part; mv part whole", input=LARGE)
        whole = Path(self.sandbox.workspace, "whole")
        wait_until(whole.exists)
        self.assertTrue(whole.read_bytes() == LARGE)

    def test_output_streams_and_a_split_character_is_whole(self):
        process = self.sandbox.spawn(r"printf 'a\342\202'; read go; printf '\254'; read go; printf 'b\342' >&2")
        self.assertEqual(next(process), stockade.Output("stdout", "a", b"a\xe2\x82"))
        process.write("\n")
        self.assertEqual(next(process), stockade.Output("stdout", "€", b"\xac"))
        process.write("\n")
        result = process.wait()
        self.assertEqual((result.stdout, result.stderr, result.stderr_bytes), ("", "b\ufffd", b"b\xe2"))
        self.assertEqual(process.wait(), result)

    def test_one_reads_while_others_write_and_wait(self):
        process = self.sandbox.spawn(["cat"])
        others = [threading.Thread(target=process.wait), threading.Thread(target=process.write, args=[LARGE])]
        for thread in others:
            thread.start()
        seen = bytearray()
        while len(seen) < len(LARGE):
            seen += next(process).data
        process.close_stdin()
        for thread in others:
            thread.join()
        self.assertTrue(seen == LARGE)
        self.assertEqual(b"".join(output.data for output in process), b"")

    def test_a_time_limit_kills_the_command(self):
        result = self.sandbox.run("sleep 600", timeout=0.05)
        self.assertEqual((result.exit_code, result.timed_out), (124, True))
        self.assertFalse(self.sandbox.run("true", timeout=600).timed_out)

    def test_signals_reach_the_command(self):
        for send, number in [("terminate", signal.SIGTERM), ("kill", signal.SIGKILL)]:
            process = self.sandbox.spawn(["sleep", "600"])
            getattr(process, send)()
            self.assertEqual((process.wait().exit_code, process.wait().signal), (128 + number, number))
            process.kill()
        process = self.sandbox.spawn("trap 'exit 7' USR1; echo ready; while :; do sleep 1; done")
        next(process)
        process.send_signal(signal.SIGUSR1)
        self.assertEqual(process.wait().exit_code, 7)

    def test_closing_a_process_kills_its_group(self):
        with self.sandbox.spawn("sleep 601 & wait", input=LARGE) as process:
            wait_until(lambda: self.is_running("601"))
        wait_until(lambda: not self.is_running("601"))
        self.fails(stockade.ClosedError, "closed", "closed", process.wait)

    def test_a_terminal_has_its_size_and_can_be_resized(self):
        process = self.sandbox.spawn("stty size; read go; stty size", terminal=stockade.Terminal(30, 100))
        self.assertIn("30 100", next(process).text)
        process.resize(40, 120)
        process.write("\n")
        self.assertIn("40 120", process.wait().stdout)
        self.assertEqual(self.sandbox.run("test -t 1", terminal=stockade.Terminal()).exit_code, 0)
        self.assertEqual(self.sandbox.run("test -t 1").exit_code, 1)

    def test_files_are_those_of_the_inside(self):
        for path, content in [("new/folder/large", LARGE), ("empty", b""), (b"/tmp/inside-\xff", b"x")]:
            self.sandbox.write_file(path, content)
            self.assertTrue(self.sandbox.read_file(path) == content)
        self.assertFalse(os.path.exists(b"/tmp/inside-\xff"))
        self.sandbox.write_file(Path("text"), "é\r\n")
        self.assertEqual(self.sandbox.read_text("text"), "é\r\n")
        self.assertEqual(self.sandbox.read_text("text", "latin-1"), "Ã©\r\n")

    def test_a_file_beyond_the_walls_is_an_error(self):
        hidden = self.fails(stockade.FileError, "file", "ca.pem", self.sandbox.read_file, HOME / "ca.pem")
        self.assertEqual(hidden.errno, errno.ENOENT)
        read_only = self.fails(stockade.FileError, "file", "/usr/x", self.sandbox.write_file, "/usr/x", "")
        self.assertIn(read_only.errno, [errno.EROFS, errno.EACCES])

    def test_the_options_of_create_reach_the_session(self):
        shown, writable = (Path(tempfile.mkdtemp(dir=HOME)) for _ in range(2))
        (shown / "file").write_text("shown")
        port = int(os.environ["FREE_PORT"])
        sandbox = self.create(
            profiles=[HOME / "online.toml"], hosts="other.test", read=[shown], write=[writable], publish=[port], staged=True
        )
        self.assertEqual(sandbox.run(FETCH).stdout, "welcome")
        self.assertEqual(sandbox.read_text(shown / "file"), "shown")
        sandbox.write_file(writable / "file", "written")
        self.assertEqual((writable / "file").read_text(), "written")
        sandbox.write_file("index.html", "staged")
        self.assertFalse((self.workspace / "index.html").exists())
        next(sandbox.spawn(["/usr/bin/python3", "-um", "http.server", "--bind", "127.0.0.1", str(port)]))
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/") as reply:
            self.assertEqual(reply.read(), b"staged")
        self.assertIn("other.test", str(next(sandbox.events()).record["grants"]))

    def test_a_weaker_mode_runs_and_says_what_it_cannot_do(self):
        sandbox = self.create(isolation="landlock", no_watch=True)
        layers = next(sandbox.events()).record["layers"]
        self.assertEqual((layers["isolation"], layers["watch"]), ("landlock", False))
        self.assertEqual(sandbox.run("echo hello").stdout, "hello\n")
        self.fails(stockade.UnsupportedError, "unsupported", "--read", sandbox.allow, read=[HOME / "dist"])

    def test_a_failed_start_gives_the_reason(self):
        for options, reason in [
            ({"profiles": ["no-such-profile"]}, "no-such-profile"),
            ({"profiles": ["--staged"]}, "--staged"),
            ({"image": "absent.test/image", "engine": "podman", "host_env": {"PATH": "/absent"}}, "podman"),
            ({"binary": "/absent/stockade"}, "STOCKADE_BINARY"),
            ({"binary": "/bin/false"}, "exited with 1"),
        ]:
            self.fails(stockade.StartError, "start", reason, self.create, **options)
        self.fails(stockade.StartError, "start", "/absent", self.Sandbox.create, workspace="/absent")
        self.assertRaisesRegex(TypeError, "stagged", self.create, stagged=True)
        self.assertEqual(self.running(), [])

    def test_the_binary_is_found_by_option_then_variable_then_path(self):
        self.Sandbox.list(binary=os.path.relpath(BINARY), workspace="/usr", host_env={"STOCKADE_BINARY": "/absent"})
        (self.workspace / "stockade").symlink_to(BINARY)
        path = str(self.workspace)
        self.Sandbox.list(host_env={"STOCKADE_BINARY": "", "PATH": path})
        absent = {"STOCKADE_BINARY": "/absent", "PATH": path}
        self.fails(stockade.StartError, "start", "/absent", self.Sandbox.list, host_env=absent)

    def test_connecting_shares_a_sandbox_and_does_not_end_it(self):
        sandbox = self.create(name="shared")
        sandbox.write_file("/tmp/note", "hello")
        for session in ["shared", sandbox.id]:
            with self.Sandbox.connect(session, workspace=self.workspace) as other:
                self.assertEqual((other.id, other.name, other.workspace), (sandbox.id, "shared", str(self.workspace)))
                self.assertEqual(other.read_text("/tmp/note"), "hello")
                other.spawn(["sleep", "600"])
                self.assertEqual(sandbox.status(), stockade.Status(paused=False, attached=False, commands=1))
            wait_until(lambda: sandbox.status().commands == 0)
        self.assertEqual(self.running(), [sandbox.id])
        self.assertLessEqual({sandbox.id, self.sandbox.id}, {info.id for info in self.Sandbox.list(all=True)})
        self.fails(stockade.StartError, "start", "shared", self.create, name="shared")
        self.fails(stockade.NotFoundError, "not_found", "nobody", self.Sandbox.connect, "nobody")

    def test_pause_resume_and_stop(self):
        sandbox = self.create()
        process, events = sandbox.spawn(["sleep", "600"]), sandbox.events()
        next(events)
        sandbox.pause()
        self.assertTrue(sandbox.status().paused and self.Sandbox.list(workspace=self.workspace)[0].paused)
        self.fails(stockade.PausedError, "paused", "resume", sandbox.run, "true")
        sandbox.resume()
        sandbox.run("true", check=True)
        self.assertEqual(sandbox.stop(), sandbox.stop())
        self.assertEqual(list(events)[-1].record["status"], sandbox.stop().exit_code)
        with suppress(stockade.EndedError):
            self.assertNotEqual(process.wait().exit_code, 0)
        wait_until(lambda: not self.running())
        self.assertRaisesRegex(stockade.EndedError, "end", sandbox.run, "true")

    def test_a_with_block_ends_a_sandbox_unless_it_is_detached(self):
        for detached in [False, True]:
            with self.create(detached=detached) as sandbox:
                pass
            verified = subprocess.check_output([BINARY, "verify", "--json", sandbox.id])
            self.assertEqual(json.loads(verified)["result"], "running" if detached else "intact")

    def test_a_sandbox_ends_when_its_client_is_killed_unless_it_is_detached(self):
        script = f"{self.CREATE_TWO}\nprint(kept.id, tied.id, flush=True); input()"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", script], cwd=self.workspace, text=True, **pipes) as client:
            kept, tied = client.stdout.readline().split()
            sandbox = self.Sandbox.connect(kept)
            self.addCleanup(sandbox.stop)
            self.assertCountEqual(self.running(), [kept, tied])
            client.kill()
        wait_until(lambda: self.running() == [kept])
        self.assertEqual(sandbox.run("echo alive").stdout, "alive\n")

    def test_a_long_state_path_works(self):
        state = Path(tempfile.mkdtemp(dir=HOME), "long" * 40)
        sandbox = self.create(host_env={"STOCKADE_HOME": str(state)})
        self.assertEqual(sandbox.run("echo hello").stdout, "hello\n")
        (info,) = self.Sandbox.list(all=True, host_env={"STOCKADE_HOME": str(state)})
        self.assertGreater(len(info.socket), 160)

    def test_a_refusal_is_an_event_even_for_a_late_subscriber_and_a_grant_lifts_it(self):
        sandbox = self.create()
        self.assertNotEqual(sandbox.run(FETCH).exit_code, 0)
        refusal = first(sandbox.events(), "refusal")
        self.assertIsInstance(refusal, stockade.RefusalEvent)
        self.assertEqual((refusal.rule, refusal.action.kind), ("unlisted-host", "host"))
        self.assertIn("api.test", refusal.action.resource)
        self.assertIn("api.test", refusal.remedy)
        self.assertEqual(next(sandbox.events(from_seq=refusal.seq)), refusal)
        sandbox.allow(profiles=[HOME / "online.toml"])
        self.assertEqual(sandbox.run(FETCH).stdout, "welcome")
        sandbox.revoke(hosts=["api.test"])
        self.assertNotEqual(sandbox.run(FETCH).exit_code, 0)

    def test_paths_and_ports_can_be_allowed_and_revoked_and_a_host_saved(self):
        sandbox, port = self.create(), int(os.environ["FREE_PORT"])
        shown, writable = (Path(tempfile.mkdtemp(dir=HOME)) for _ in range(2))
        (shown / "file").write_text("shown")
        grants = {"read": [shown], "write": [writable], "publish": [port]}
        sandbox.allow(**grants)
        self.assertEqual(sandbox.read_text(shown / "file"), "shown")
        sandbox.write_file(writable / "file", "written")
        self.assertEqual((writable / "file").read_text(), "written")
        socket.create_connection(("127.0.0.1", port)).close()
        sandbox.revoke(**grants)
        self.assertRaises(stockade.FileError, sandbox.read_file, shown / "file")
        self.assertRaises(ConnectionRefusedError, socket.create_connection, ("127.0.0.1", port))
        sandbox.allow(hosts=["saved.test"], save=True)
        self.assertIn("saved.test", (self.workspace / "stockade.toml").read_text())
        self.assertRaisesRegex(stockade.StockadeError, "not a host", sandbox.allow, hosts=["not a host"])

    def propose(self, profile):
        sandbox = self.create(profiles=[HOME / profile])
        process = sandbox.spawn(RELEASE)
        event = first(sandbox.events(), "proposal")
        self.assertEqual(event.action.verb, "deploy")
        return sandbox, process, sandbox.get_proposal(event.proposal_id)

    def test_a_reviewer_approves_only_what_it_read(self):
        sandbox, process, proposal = self.propose("deploy.toml")
        self.assertEqual((proposal.state, proposal.method, proposal.payload["body"]), ("pending", "POST", "version=1.2"))
        other = stockade.Proposal(**vars(proposal) | {"digest": "0" * 64})
        self.assertRaisesRegex(stockade.StockadeError, "digest", sandbox.approve, other, reviewer="bot")
        self.fails(stockade.RefusedError, "refused", "stranger", sandbox.approve, proposal, reviewer="stranger")
        self.assertEqual(sandbox.approve(proposal, reviewer="bot"), "approved")
        self.assertEqual(process.wait().stdout, "welcome")
        self.fails(stockade.NotFoundError, "not_found", "p-absent", sandbox.get_proposal, "p-absent")

    def test_a_reviewer_rejects_with_a_comment(self):
        sandbox, process, proposal = self.propose("deploy.toml")
        self.assertEqual(sandbox.reject(proposal, reviewer="bot", comment="not on a Friday"), "rejected")
        self.assertIn("not on a Friday", process.wait().stdout)

    def test_a_reviewer_cannot_decide_beyond_its_authority(self):
        sandbox, _, proposal = self.propose("beyond.toml")
        for decide in [sandbox.approve, sandbox.reject]:
            self.fails(stockade.RefusedError, "refused", "bot", decide, proposal, reviewer="bot")
        self.assertEqual(sandbox.get_proposal(proposal.id).state, "pending")

    def answered_by(self, *answers):
        """A sandbox whose session is a mock, which gives each call the next of these answers."""
        listener = socket.create_server(str(self.workspace / "socket"), family=socket.AF_UNIX)
        row = {"session": "s", "workspace": "/", "socket": listener.getsockname(), "started": "", "command": [], "state": ""}
        program = self.workspace / "program"
        program.write_text(f"#!/bin/sh\necho '{json.dumps(row)}'\n")
        program.chmod(0o755)

        def serve():
            with listener:
                for answer in answers:
                    with listener.accept()[0] as client:
                        client.recv(4096)
                        client.sendall("".join(json.dumps(message) + "\n" for message in answer).encode())

        threading.Thread(target=serve, daemon=True).start()
        return self.Sandbox.connect("s", binary=program)

    def test_what_another_release_may_say_is_understood(self):
        sandbox = self.answered_by(
            [{"type": "new"}, {"type": "stdout", "data": "b2sK", "new": 1}, {"type": "result", "status": 0, "new": 1}],
            *([{"type": "error", "code": code, "message": "why"}] for code in ["new", "version", "busy", "ending"]),
            [],
        )
        self.assertEqual(sandbox.run("true").stdout, "ok\n")
        self.fails(stockade.StockadeError, "new", "why", sandbox.status)
        self.fails(stockade.VersionError, "version", "why", sandbox.status)
        self.fails(stockade.BusyError, "busy", "why", sandbox.status)
        self.fails(stockade.EndedError, "ending", "why", sandbox.status)
        self.fails(stockade.EndedError, "ended", "before it answered", sandbox.status)

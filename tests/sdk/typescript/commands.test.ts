// Commands and files, all in one sandbox.

import { deepEqual, equal, match, ok, rejects } from "node:assert/strict";
import { getEventListeners } from "node:events";
import { existsSync, readdirSync } from "node:fs";
import { constants } from "node:os";
import { after, test } from "node:test";

import { CommandError, FileError, Sandbox } from "stockade-sdk";

import { HOME, LARGE, newFolder, next, waitUntil } from "./support.js";

const sandbox = await Sandbox.create({ workspace: newFolder() });
after(() => sandbox.close());

/** Whether a process of the sandbox has this argument. */
async function isRunning(word: string): Promise<boolean> {
  return (await sandbox.run("cat /proc/[0-9]*/cmdline")).stdout.includes(`\0${word}\0`);
}

test("output and exit code are captured", async () => {
  deepEqual(await sandbox.run("echo out; echo err >&2; exit 3"), {
    exitCode: 3,
    signal: null,
    timedOut: false,
    stdout: "out\n",
    stderr: "err\n",
    notes: [],
    stdoutBytes: Buffer.from("out\n"),
    stderrBytes: Buffer.from("err\n"),
  });
  equal((await sandbox.run("echo 1; echo 2 >&2; echo 3", { mergeOutput: true })).stdout, "1\n2\n3\n");
});

test("a list is not read by a shell, and may hold any bytes", async () => {
  const result = await sandbox.run(["printf", "%s|", "$HOME; a", Uint8Array.of(255)]);
  equal(result.stdoutBytes.toString("latin1"), "$HOME; a|\xff|");
});

test("the folder and the variables are the command's own", async () => {
  await sandbox.run(["mkdir", "sub"], { check: true });
  const script = 'echo "$PWD $WORD"';
  equal((await sandbox.run(script, { cwd: "sub", env: { WORD: "é" } })).stdout, `${sandbox.workspace}/sub é\n`);
  equal((await sandbox.run(script)).stdout, `${sandbox.workspace} \n`);
});

test("a missing program says so, and check rejects with the result", async () => {
  await rejects(sandbox.run(["no-such-program"], { check: true }), (error) => {
    ok(error instanceof CommandError);
    deepEqual([error.code, error.result.exitCode], ["command", 127]);
    match(error.message, /no-such-program/);
    return true;
  });
});

test("a bad call has its code", async () => {
  await rejects(sandbox.run([]), { name: "StockadeError", code: "invalid" });
  await rejects(sandbox.run(["echo", "x".repeat(3_000_000)]), { code: "too_large" });
  await rejects(sandbox.run("true", { timeoutMs: NaN }), TypeError);
  // @ts-expect-error: as plain JavaScript could.
  await rejects(sandbox.run("true", { timeout: 5 }), /unknown option "timeout"/);
});

test("large input and output at once do not deadlock", async () => {
  ok((await sandbox.run(["cat"], { input: LARGE })).stdoutBytes.equals(LARGE));
  const process = await sandbox.spawn(["cat"]);
  await process.write(LARGE);
  await process.closeStdin();
  ok((await process.wait()).stdoutBytes.equals(LARGE));
});

test("input need not be read or given", async () => {
  for (let round = 0; round < 10; round++) {
    deepEqual((await sandbox.run(["head", "-c", "2"], { input: LARGE })).stdoutBytes, LARGE.subarray(0, 2));
  }
  equal((await sandbox.run(["cat"])).stdout, "");
  const process = await sandbox.spawn(["true"]);
  await process.write(LARGE);
  equal((await process.wait()).exitCode, 0);
  await process.write("late");
});

test("output streams, and a split character is whole", async () => {
  const process = await sandbox.spawn("printf 'a\\342\\202'; read go; printf '\\254'; read go; printf 'b\\342' >&2");
  deepEqual(await next(process), { stream: "stdout", text: "a", data: Buffer.of(97, 0xe2, 0x82) });
  await process.write("\n");
  equal((await next(process)).text, "€");
  await process.write("\n");
  const result = await process.wait();
  deepEqual([result.stdout, result.stderr], ["", "b\ufffd"]);
  equal(await process.wait(), result);
});

test("a loop gets all output while others write and wait", async () => {
  const process = await sandbox.spawn(["cat"]);
  const others = Promise.all([process.wait(), process.write(LARGE)]);
  const pieces = [];
  let size = 0;
  for await (const { data } of process) {
    pieces.push(data);
    size += data.length;
    if (size === LARGE.length) await process.closeStdin();
  }
  await others;
  ok(Buffer.concat(pieces).equals(LARGE));
});

test("output that nobody reads holds up its command, and none is lost", async () => {
  const process = await sandbox.spawn("head -c 9000000 /dev/zero; touch written");
  for (let round = 0; round < 20; round++) await sandbox.run(["true"]);
  ok(!existsSync(`${sandbox.workspace}/written`));
  equal((await process.wait()).stdoutBytes.length, 9_000_000);
  ok(existsSync(`${sandbox.workspace}/written`));
});

test("a time limit kills the command", async () => {
  const result = await sandbox.run("sleep 600", { timeoutMs: 50 });
  deepEqual([result.exitCode, result.timedOut], [124, true]);
  equal((await sandbox.run("true", { timeoutMs: 600_000 })).timedOut, false);
});

test("signals reach the command", async () => {
  for (const [signal, number] of [[undefined, 15], ["SIGKILL", 9], [1, 1]] as const) {
    const process = await sandbox.spawn(["sleep", "600"]);
    await process.kill(signal);
    const result = await process.wait();
    deepEqual([result.exitCode, result.signal], [128 + number, number]);
    await process.kill();
  }
});

test("disposing of a process kills its group", async () => {
  const process = await sandbox.spawn("sleep 601 & wait", { input: LARGE });
  await waitUntil(() => isRunning("601"));
  await process[Symbol.asyncDispose]();
  await waitUntil(async () => !(await isRunning("601")));
  await rejects(process.wait(), { code: "closed" });
});

test("an abort kills the command, and rejects with its reason", async () => {
  const controller = new AbortController();
  const { signal } = controller;
  await sandbox.run("true", { signal });
  deepEqual(getEventListeners(signal, "abort"), []);
  const aborted = [
    rejects(sandbox.run(["sleep", "602"], { signal }), /enough/),
    rejects(next(sandbox.events({ signal, fromSeq: 1_000_000 })), /enough/),
  ];
  await waitUntil(() => isRunning("602"));
  controller.abort(new Error("enough"));
  await Promise.all(aborted);
  await waitUntil(async () => !(await isRunning("602")));
  await rejects(sandbox.writeFile("never", "", { signal }), /enough/);
  await rejects(sandbox.readFile("never"), FileError);
});

test("an abort while connecting leaves no descriptor, nor do many commands at once", async () => {
  const before = readdirSync("/proc/self/fd").length;
  const controller = new AbortController();
  const running = sandbox.run("true", { signal: controller.signal });
  controller.abort();
  await rejects(running, { name: "AbortError" });
  const words = Array.from({ length: 40 }, (_, number) => String(number));
  const results = await Promise.all(words.map((input) => sandbox.run(["cat"], { input })));
  deepEqual(results.map((result) => result.stdout), words);
  await waitUntil(() => readdirSync("/proc/self/fd").length <= before);
});

test("a terminal has its size, and can be resized", async () => {
  const process = await sandbox.spawn("stty size; read go; stty size", { terminal: { rows: 30, columns: 100 } });
  match((await next(process)).text, /30 100/);
  await process.resize(40, 120);
  await process.write("\n");
  match((await process.wait()).stdout, /40 120/);
});

test("files are those of the inside", async () => {
  await sandbox.writeFile("new/folder/large", LARGE);
  ok((await sandbox.readFile("new/folder/large")).equals(LARGE));
  await rejects(sandbox.readText("new/folder/large"), TypeError);
  const path = `/tmp/${sandbox.id}`;
  for (const text of ["\ufeffé\r\n", ""]) {
    await sandbox.writeFile(path, text);
    equal(await sandbox.readText(path), text);
  }
  ok(!existsSync(path));
  await rejects(sandbox.readFile(`${HOME}/ca.pem`), { name: "FileError", code: "file", errno: constants.errno.ENOENT });
  await rejects(sandbox.writeFile("/usr/x", ""), FileError);
});

// A sandbox's life, its grants, its events and review.

import { deepEqual, equal, match, notEqual, ok, rejects } from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { relative } from "node:path";
import { afterEach, beforeEach, test } from "node:test";

import { type CreateOptions, Sandbox, type SandboxEvent } from "stockade-sdk";

import { HOME, newFolder, next, waitUntil } from "./support.js";

const BINARY = String(process.env.STOCKADE_BINARY);
const FETCH = ["curl", "-fsS", "https://api.test/"];

let workspace: string;
const created: Sandbox[] = [];
beforeEach(() => void (workspace = newFolder()));
afterEach(() => Promise.allSettled(created.splice(0).map((sandbox) => sandbox.stop())));

async function create(options: CreateOptions = {}): Promise<Sandbox> {
  const sandbox = await Sandbox.create({ workspace, ...options });
  created.push(sandbox);
  return sandbox;
}

async function running(): Promise<string[]> {
  return (await Sandbox.list({ workspace })).map(({ id }) => id);
}

async function first<Type extends SandboxEvent["type"]>(sandbox: Sandbox, type: Type) {
  for await (const event of sandbox.events()) {
    if (event.type === type) return event as Extract<SandboxEvent, { type: Type }>;
  }
  throw new Error(`there was no ${type}`);
}

function program(script: string): string {
  writeFileSync(`${workspace}/program`, `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  return `${workspace}/program`;
}

test("the options of create reach the session", async () => {
  const [shown, writable, port] = [newFolder(), newFolder(), Number(process.env.FREE_PORT)];
  writeFileSync(`${shown}/file`, "shown");
  const grants = { hosts: ["other.test"], read: [shown], write: [writable], publish: [port] };
  const sandbox = await create({ profiles: [`${HOME}/online.toml`], staged: true, ...grants });
  equal((await sandbox.run(FETCH)).stdout, "welcome");
  equal(await sandbox.readText(`${shown}/file`), "shown");
  await sandbox.writeFile(`${writable}/file`, "written");
  equal(readFileSync(`${writable}/file`, "utf8"), "written");
  await sandbox.writeFile("staged", "");
  ok(!existsSync(`${workspace}/staged`));
  const { record } = await next(sandbox.events());
  match(String(record.grants), /other\.test/);
  deepEqual(record.published, [port]);
});

test("a weaker mode runs, and says what it cannot do", async () => {
  const sandbox = await create({ isolation: "landlock", noWatch: true });
  const { isolation, watch } = (await next(sandbox.events())).record.layers as Record<string, unknown>;
  deepEqual([isolation, watch], ["landlock", false]);
  await rejects(sandbox.allow({ read: [`${HOME}/dist`] }), { code: "unsupported", message: /--read/ });
});

test("a failed start gives the reason", async () => {
  const cases: [CreateOptions, RegExp][] = [
    [{ profiles: ["no-such-profile"] }, /no-such-profile/],
    [{ profiles: ["--staged"] }, /--staged/],
    [{ image: "absent.test/image", engine: "podman", hostEnv: { PATH: "/absent" } }, /podman/],
    [{ binary: "/absent/stockade" }, /STOCKADE_BINARY/],
    [{ binary: "/bin/false" }, /exited with 1/],
    [{ workspace: "/absent" }, /\/absent/],
  ];
  for (const [options, message] of cases) await rejects(create(options), { code: "start", message });
  // @ts-expect-error: as plain JavaScript could.
  await rejects(create({ stagged: true }), /unknown option "stagged"/);
  deepEqual(await running(), []);
});

test("the binary is found by option, then variable, then PATH", async () => {
  await Sandbox.list({ binary: `./${relative(".", BINARY)}`, workspace: "/usr", hostEnv: { STOCKADE_BINARY: "/absent" } });
  symlinkSync(BINARY, `${workspace}/stockade`);
  await Sandbox.list({ hostEnv: { STOCKADE_BINARY: "", PATH: workspace } });
  await rejects(Sandbox.list({ hostEnv: { STOCKADE_BINARY: "/absent", PATH: workspace } }), { code: "start" });
});

test("connecting shares a sandbox, and does not end it", async () => {
  const sandbox = await create({ name: "shared" });
  await sandbox.writeFile("/tmp/note", "hello");
  {
    await using other = await Sandbox.connect("shared", { workspace });
    deepEqual([other.id, other.name, other.workspace], [sandbox.id, "shared", workspace]);
    equal(await other.readText("/tmp/note"), "hello");
    await other.spawn(["sleep", "600"]);
    deepEqual(await sandbox.status(), { paused: false, attached: false, commands: 1 });
  }
  await waitUntil(async () => (await sandbox.status()).commands === 0);
  deepEqual(await Sandbox.list(), []);
  ok((await Sandbox.list({ all: true })).some(({ id }) => id === sandbox.id));
  await rejects(create({ name: "shared" }), { code: "start", message: /shared/ });
  await rejects(Sandbox.connect("nobody"), { code: "not_found", message: /nobody/ });
});

test("pause, resume and stop", async () => {
  const sandbox = await create();
  const events = sandbox.events();
  await events.next();
  await sandbox.pause();
  ok((await sandbox.status()).paused && (await Sandbox.list({ workspace }))[0].paused);
  await rejects(sandbox.run("true"), { code: "paused" });
  await sandbox.resume();
  await sandbox.run("true", { check: true });
  const stopped = await sandbox.stop();
  equal(await sandbox.stop(), stopped);
  let last;
  for await (const event of events) last = event.record;
  deepEqual([last?.event, last?.status], ["end", stopped.exitCode]);
  await waitUntil(async () => (await running()).length === 0);
  await rejects(sandbox.run("true"), { code: "ended" });
});

test("disposing ends a sandbox unless it is detached", async () => {
  for (const detached of [false, true]) {
    const sandbox = await create({ detached });
    await sandbox[Symbol.asyncDispose]();
    const verified = execFileSync(BINARY, ["verify", "--json", sandbox.id], { encoding: "utf8" });
    equal(JSON.parse(verified).result, detached ? "running" : "intact");
  }
});

test("a sandbox ends when its client is killed, unless it is detached", async () => {
  const script = `
    const { Sandbox } = await import("stockade-sdk");
    const workspace = process.argv[1];
    const kept = await Sandbox.create({ workspace, detached: true });
    const tied = await Sandbox.create({ workspace });
    console.log(kept.id);
    await tied.run("sleep 600");`;
  const client = spawn("node", ["--input-type=module", "-e", script, workspace], { cwd: `${HOME}/app` });
  const kept = await Sandbox.connect(String(await once(client.stdout, "data")).trim());
  created.push(kept);
  equal((await running()).length, 2);
  client.kill("SIGKILL");
  await waitUntil(async () => (await running()).length === 1);
  equal((await kept.run("echo alive")).stdout, "alive\n");
});

test("aborting create leaves no sandbox", async () => {
  const controller = new AbortController();
  const binary = program(`until test -e go; do sleep 0.02; done; ${BINARY} "$@"; touch started`);
  const creating = create({ binary, detached: true, signal: controller.signal });
  controller.abort();
  await rejects(creating, { name: "AbortError" });
  writeFileSync(`${workspace}/go`, "");
  await waitUntil(() => existsSync(`${workspace}/started`));
  await waitUntil(async () => (await running()).length === 0);
});

test("a long state path works", async () => {
  const hostEnv = { STOCKADE_HOME: `${newFolder()}/${"long".repeat(40)}` };
  equal((await (await create({ hostEnv })).run("echo hello")).stdout, "hello\n");
  ok((await Sandbox.list({ all: true, hostEnv }))[0].socket.length > 160);
});

test("a refusal is an event even for a late subscriber, and a grant lifts it", async () => {
  const sandbox = await create();
  notEqual((await sandbox.run(FETCH)).exitCode, 0);
  const refusal = await first(sandbox, "refusal");
  deepEqual([refusal.rule, refusal.action.kind], ["unlisted-host", "host"]);
  match(String(refusal.remedy), /api\.test/);
  deepEqual(await next(sandbox.events({ fromSeq: refusal.seq })), refusal);
  await sandbox.allow({ profiles: [`${HOME}/online.toml`] });
  equal((await sandbox.run(FETCH)).stdout, "welcome");
  await sandbox.revoke({ hosts: ["api.test"] });
  notEqual((await sandbox.run(FETCH)).exitCode, 0);
});

test("a path and a port can be allowed and revoked, and a host saved", async () => {
  const [sandbox, shown] = [await create(), newFolder()];
  writeFileSync(`${shown}/file`, "shown");
  const grants = { read: [shown], publish: [Number(process.env.FREE_PORT)] };
  await sandbox.allow(grants);
  equal(await sandbox.readText(`${shown}/file`), "shown");
  await sandbox.revoke(grants);
  await rejects(sandbox.readText(`${shown}/file`), { code: "file" });
  await sandbox.allow({ hosts: ["saved.test"], save: true });
  match(readFileSync(`${workspace}/stockade.toml`, "utf8"), /saved\.test/);
  // @ts-expect-error: as plain JavaScript could.
  await rejects(sandbox.allow({ host: ["other.test"] }), { code: "invalid", message: /host/ });
});

async function propose(profile: string) {
  const sandbox = await create({ profiles: [`${HOME}/${profile}`] });
  const release = await sandbox.spawn(["curl", "-sS", "-d", "version=1.2", "https://api.test/releases"]);
  const event = await first(sandbox, "proposal");
  equal(event.action.verb, "deploy");
  return { sandbox, release, proposal: await sandbox.getProposal(event.proposalId) };
}

test("a reviewer approves only what it read", async () => {
  const { sandbox, release, proposal } = await propose("deploy.toml");
  deepEqual([proposal.state, proposal.method, proposal.payload?.body], ["pending", "POST", "version=1.2"]);
  await rejects(sandbox.approve({ ...proposal, digest: "0".repeat(64) }, { reviewer: "bot" }), /digest/);
  await rejects(sandbox.approve(proposal, { reviewer: "stranger" }), { code: "refused" });
  equal(await sandbox.approve(proposal, { reviewer: "bot" }), "approved");
  equal((await release.wait()).stdout, "welcome");
  await rejects(sandbox.getProposal("p-absent"), { code: "not_found" });
});

test("a reviewer rejects with a comment", async () => {
  const { sandbox, release, proposal } = await propose("deploy.toml");
  equal(await sandbox.reject(proposal, { reviewer: "bot", comment: "not on a Friday" }), "rejected");
  match((await release.wait()).stdout, /not on a Friday/);
});

test("a reviewer cannot decide beyond its authority", async () => {
  const { sandbox, proposal } = await propose("beyond.toml");
  await rejects(sandbox.approve(proposal, { reviewer: "bot" }), { code: "refused" });
  await rejects(sandbox.reject(proposal, { reviewer: "bot" }), { code: "refused" });
  equal((await sandbox.getProposal(proposal.id)).state, "pending");
});

test("what another release may say is understood", async () => {
  const answers = [
    [{ type: "new" }, { type: "stdout", data: "b2sK", new: 1 }, { type: "result", status: 0, new: 1 }],
    [{ type: "error", code: "new", message: "why" }],
    [],
  ];
  const socket = `${workspace}/socket`;
  await using mock = createServer((client) => {
    client.once("data", () => client.end(String(answers.shift()?.map((line) => `${JSON.stringify(line)}\n`).join(""))));
    client.on("error", () => client.destroy());
  });
  await once(mock.listen(socket), "listening");
  const sandbox = await Sandbox.connect("s", { binary: program(`echo '${JSON.stringify({ session: "s", socket })}'`) });
  equal((await sandbox.run("true")).stdout, "ok\n");
  await rejects(sandbox.status(), { code: "new", message: "why" });
  await rejects(sandbox.status(), { code: "ended" });
});

test("the timeline is marked, read and undone, during the session and after it", async () => {
  const sandbox = await create();
  await sandbox.writeFile("a", "good\n");
  const mark = await sandbox.checkpoint("it works");
  await sandbox.run("echo bad > a", { check: true });
  const rows = (await sandbox.timeline()).map(({ message, paths }) => [message, ...paths]);
  deepEqual(rows, [[null, "a"], ["it works", "a"]]);
  match(await sandbox.diff({ from: mark }), /-good\n\+bad/);
  deepEqual(await sandbox.undo({ to: mark, dryRun: true }), { paths: ["a"], conflicts: [], left: [] });
  await sandbox.undo({ to: mark });
  equal(readFileSync(`${workspace}/a`, "utf8"), "good\n");
  await sandbox.stop();
  writeFileSync(`${workspace}/a`, "mine\n");
  await rejects(sandbox.undo(), { code: "conflict" });
  deepEqual((await sandbox.undo({ paths: ["a"], force: true })).conflicts, ["a"]);
});

// Loads a team's server, for scripts/bench: bench.d/server.js STOCKADE DATABASE. Run it in an empty folder.
"use strict";
const crypto = require("node:crypto");
const fs = require("node:fs");
const { setTimeout: sleep } = require("node:timers/promises");
const { action, at, call, figure, realStart, reviewer, serve, sha256, timePage, workload } = require("./team");

const [stockade, database] = process.argv.slice(2);
const SESSIONS = 1000;

async function propose(session, target) {
  const hour = { secs: 3600, nanos: 0 };
  const facts = {
    session: "s", requester: "runner", workspace: "/w", method: "POST", action: action(target), rules: ["deploy"], why: "", effect: "",
    origin: { directory: "/w", profiles: [], hosts: [], write: [], exposed: {} }, delivery: {}, call: sha256(target),
    authority: { name: "", reviewers: [], approvals: 1 }, approved_for: hour, keep_for: hour,
  };
  const [id, head] = [`p-${crypto.randomBytes(8).toString("hex")}`, JSON.stringify({ url: target, headers: [] })];
  return (await call(session, "POST", "/api/v1/proposals", { id, project: "bench", facts, head, body: "", pending_seconds: 3600 })).json().proposal;
}

async function waitFor(session, { id }) {
  while ((await call(session, "GET", `/api/v1/proposals/${id}?steps=1&wait=25`)).json().state === "pending");
  return performance.now();
}

// A real session's first record, and then 9,999 decisions, one in ten of them a refusal.
function log(start, session) {
  const lines = [JSON.stringify({ ...start, session })];
  for (let seq = 1; seq < 10000; seq++) {
    const [verdict, rule] = seq % 10 ? ["allow", "granted-host"] : ["deny", "unlisted-host"];
    const decision = { event: "decision", verdict, rule, why: "The profile grants this host.", action: action(`https://api.test/${seq}`), method: "GET" };
    lines.push(JSON.stringify({ seq, time: start.time, session, ...decision, prev: sha256(lines.at(-1)) }));
  }
  return lines;
}

// Four sessions at a time, in batches of 100. Returns the records a second, less the time to make them.
async function ingest(sessions, start) {
  let spent = 0;
  for (let first = 0; first < sessions.length; first += 4) {
    const logs = sessions.slice(first, first + 4).map((sender) => [sender, `${start.session}-${crypto.randomBytes(4).toString("hex")}`]).map(([sender, id]) => [sender, id, log(start, id)]);
    const before = performance.now();
    await Promise.all(logs.map(async ([sender, id, lines]) => {
      for (let from = 0; from < lines.length; from += 100) {
        const batch = `${lines.slice(from, from + 100).join("\n")}\n`;
        if ((await call(sender, "POST", `/api/v1/projects/bench/sessions/${id}/records`, batch)).json().records !== from + 100) throw new Error("records were lost");
      }
    }));
    spent += performance.now() - before;
  }
  return Math.round((sessions.length * 1e7) / spent);
}

async function measure() {
  const { url, pid } = await serve(stockade, database);
  const person = await reviewer(stockade, database, url);
  const sessions = Array.from({ length: SESSIONS }, (_, number) => workload(url, number));
  const waiting = [];
  for (const [number, session] of sessions.entries()) {
    const proposal = await propose(session, `https://api.test/${number}`);
    waiting.push([proposal, waitFor(session, proposal)]);
  }
  while (!(await call({ url }, "GET", "/metrics")).text.includes(`stockade_waiting ${SESSIONS}`)) await sleep(100);
  const peak = fs.readFileSync(`/proc/${pid}/status`, "utf8").match(/VmHWM:\s+(\d+)/)[1];
  figure("1,000 waiting sessions, MiB", (peak / 1024).toFixed(1));

  const start = realStart(stockade);
  for (const [stored, senders] of [["100,000", sessions.slice(0, 10)], ["1,000,000", sessions.slice(10, 100)]]) {
    figure(`up to ${stored} records, ingested a second`, await ingest(senders, start));
    figure(`the inbox at ${stored} records, ms`, await timePage(person, "/", 100));
    figure(`the report at ${stored} records, ms`, await timePage(person, "/report", 3));
  }

  const spans = [];
  for (const [{ id, digest }, heard] of waiting) {
    await sleep(Math.random() * 20);
    const before = performance.now();
    await call(person, "POST", `/api/v1/proposals/${id}/decisions`, { nonce: "1", approves: true, digest });
    spans.push(heard.then((time) => time - before));
  }
  const all = await Promise.all(spans);
  figure("a decision reaches its session, ms", `${at(all, 0.5)} (99th percentile ${at(all, 0.99)})`);
}

measure().then(() => process.exit());

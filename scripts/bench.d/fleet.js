// Plays 5,000 sessions on two replicas, for scripts/bench: bench.d/fleet.js STOCKADE DATABASE. Run it in an empty folder.
// STOCKADE_BENCH_RECORDS sets how many records they have in all.
"use strict";
const fs = require("node:fs");
const { setTimeout: sleep } = require("node:timers/promises");
const { action, at, call, figure, realStart, reviewer, serve, sha256, timePage, workload } = require("./team");

const [stockade, database] = process.argv.slice(2);
const SESSIONS = 5000;
const RECORDS = Number(process.env.STOCKADE_BENCH_RECORDS ?? 10_000_000);
const PEOPLE = 200;

// One in twenty is a refusal, by one of five rules, at one of 500 hosts. The sessions are spread over 30 days.
function log(start, number) {
  const time = new Date(Date.parse(start.time) - (number % 30) * 86_400_000).toISOString();
  const session = `${time.slice(0, 10).replaceAll("-", "")}${start.session.slice(8)}-${number}`;
  const lines = [JSON.stringify({ ...start, time, session, command: ["agent", `task-${number}`] })];
  for (let seq = 1; seq < RECORDS / SESSIONS; seq++) {
    const [verdict, rule] = seq % 20 ? ["allow", "granted-host"] : ["deny", `rule-${(number + seq / 20) % 5}`];
    const resource = `https://h${(number + seq) % 500}.test/${seq}`;
    const decision = { event: "decision", verdict, rule, why: "The profile says so.", action: action(resource), method: "GET" };
    lines.push(JSON.stringify({ seq, time, session, ...decision, prev: sha256(lines.at(-1)) }));
  }
  return { session, text: `${lines.join("\n")}\n` };
}

// Returns when the session has heard an order to stop.
async function beat({ sender, path }) {
  const known = { order: 0, rules: "" };
  for (;;) {
    const { order, rules } = (await call(sender, "POST", `${path}/heartbeat`, known)).json();
    if (order?.action === "stop") return performance.now();
    known.rules = rules;
  }
}

async function measure() {
  const replicas = [await serve(stockade, database), await serve(stockade, database)];
  const [person, start] = [await reviewer(stockade, database, replicas[0].url), realStart(stockade)];
  const [sessions, before] = [[], performance.now()];
  const upload = async (first) => {
    for (let number = first; number < SESSIONS; number += 4) {
      const { session, text } = log(start, number);
      const [sender, path] = [workload(replicas[number % 2].url, number % PEOPLE), `/api/v1/projects/bench/sessions/${session}`];
      if ((await call(sender, "POST", `${path}/records`, text)).json().records !== RECORDS / SESSIONS) throw new Error("records were lost");
      sessions.push({ sender, path, session, day: `${session.slice(0, 4)}-${session.slice(4, 6)}-${session.slice(6, 8)}` });
    }
  };
  await Promise.all([0, 1, 2, 3].map(upload));
  figure(`${RECORDS.toLocaleString("en")} records, ingested a second`, Math.round((RECORDS * 1000) / (performance.now() - before)));

  const stopped = [];
  for (const session of sessions) {
    stopped.push(beat(session));
    await sleep(2);
  }
  while ((await call(person, "GET", "/api/v1/sessions?state=running&limit=1")).json().total < SESSIONS) await sleep(500);
  await sleep(25_000);
  const [{ session, day }] = sessions;
  const [{ sender }] = (await call(person, "GET", "/api/v1/sessions?limit=1")).json().items;
  const who = encodeURIComponent(sender);
  for (const [label, path] of [
    ["the report", "/report"],
    ["all sessions", "/sessions"],
    ["sessions by words", "/sessions?q=task-4242"],
    ["sessions by person, day and rule", `/sessions?person=${who}&day=${day}&rule=rule-3`],
    ["one session", `/sessions/${session}`],
    ["records by rule", "/records?rule=rule-3"],
    ["records by rule and day", `/records?rule=rule-3&day=${day}`],
    ["records by rule and person", `/records?rule=rule-3&person=${who}`],
  ]) figure(`${label}, ms`, await timePage(person, path, 11));

  for (const { pid } of replicas) {
    figure("a replica's peak, MiB", (fs.readFileSync(`/proc/${pid}/status`, "utf8").match(/VmHWM:\s+(\d+)/)[1] / 1024).toFixed(0));
  }
  const given = performance.now();
  const receipt = (await call(person, "POST", "/api/v1/orders", { action: "stop", project: "bench" })).json();
  if (receipt.sessions !== SESSIONS) throw new Error(`only ${receipt.sessions} sessions were live`);
  const spans = (await Promise.all(stopped)).map((time) => time - given);
  figure("a stop reaches 5,000 sessions, ms", `${at(spans, 0.5)} (99th percentile ${at(spans, 0.99)}, last ${at(spans, 1)})`);
}

measure().then(() => process.exit());

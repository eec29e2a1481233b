// What the benches of a team's server share: the server, its callers, and the figures.
"use strict";
const { execFileSync, spawn } = require("node:child_process");
const crypto = require("node:crypto");
const { once } = require("node:events");
const fs = require("node:fs");
const http = require("node:http");

const { publicKey, privateKey } = crypto.generateKeyPairSync("rsa", { modulusLength: 2048 });
const AUDIENCE = "http://127.0.0.1";
const agent = () => new http.Agent({ keepAlive: true });
const sha256 = (text) => crypto.createHash("sha256").update(text).digest("hex");
const figure = (label, text) => console.log(`${label.padEnd(46)} ${text}`);
const at = (values, share) => values.toSorted((a, b) => a - b)[Math.ceil(values.length * share) - 1].toFixed(1);

// It ends with this process.
async function serve(stockade, database) {
  fs.writeFileSync("keys.json", JSON.stringify({ keys: [publicKey.export({ format: "jwk" })] }));
  fs.writeFileSync("server.toml", `url = "${AUDIENCE}"
requests_per_second = 100000
projects.bench.workloads.ci = { issuer = "https://platform.test", keys = "keys.json", claims.sub = "job:*" }`);
  const finder = http.createServer().listen(0, "127.0.0.1");
  await once(finder, "listening");
  const listen = `127.0.0.1:${finder.address().port}`;
  await once(finder.close(), "close");
  const flags = ["--config", "server.toml", "--database", database, "--listen", listen];
  const server = spawn(stockade, ["serve", ...flags], { stdio: ["ignore", "pipe", fs.openSync("server.log", "a")] });
  process.on("exit", () => server.kill());
  await once(server.stdout, "data");
  return { url: `http://${listen}`, pid: server.pid };
}

async function call(caller, method, path, body = "") {
  const request = http.request(caller.url + path, { method, ...caller }).end(typeof body === "string" ? body : JSON.stringify(body));
  const [reply] = await once(request, "response");
  const text = Buffer.concat(await reply.toArray()).toString();
  if (reply.statusCode >= 400) throw new Error(`${path}: ${text}`);
  return { text, headers: reply.headers, json: () => JSON.parse(text) };
}

// Each has a connection and an identity of its own, as a session has.
function workload(url, number) {
  const parts = [{ alg: "RS256" }, { iss: "https://platform.test", sub: `job:${number}`, aud: AUDIENCE, exp: 4e9 }];
  const signed = parts.map((part) => Buffer.from(JSON.stringify(part)).toString("base64url")).join(".");
  return { url, agent: agent(), headers: { authorization: `Bearer ${signed}.${crypto.sign("sha256", Buffer.from(signed), privateKey).toString("base64url")}` } };
}

async function reviewer(stockade, database, url) {
  const link = execFileSync(stockade, ["serve", "link", "--database", database], { encoding: "utf8" }).trim();
  const form = { "content-type": "application/x-www-form-urlencoded" };
  const { headers } = await call({ url, headers: form }, "POST", "/login/link", link.split("?")[1]);
  const person = { url, agent: agent(), headers: { ...form, cookie: headers["set-cookie"][0].split(";")[0] } };
  const csrf = (await call(person, "GET", "/")).text.match(/"csrf" value="(\w+)/)[1];
  const offer = (await call({ url }, "POST", "/api/v1/login")).json();
  await call(person, "POST", "/login/terminal", `csrf=${csrf}&code=${offer.code}`);
  person.headers.authorization = `Bearer ${offer.token}`;
  return person;
}

const action = (resource) => ({ verb: "deploy", kind: "host", resource, environment: "staging", reversible: true, own: false, tier: 2 });

// The first record of a real session.
function realStart(stockade) {
  execFileSync(stockade, ["run", "--", "true"]);
  return JSON.parse(execFileSync(stockade, ["log", "--json"], { encoding: "utf8" }).split("\n")[0]);
}

async function timePage(person, path, times) {
  const spans = [];
  while (spans.length < times) {
    const before = performance.now();
    await call(person, "GET", path);
    spans.push(performance.now() - before);
  }
  return `${at(spans, 0.5)} (at most ${at(spans, 1)})`;
}

module.exports = { action, at, call, figure, realStart, reviewer, serve, sha256, timePage, workload };

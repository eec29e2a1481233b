/** The messages of the control protocol, with no I/O. */

import { type ErrorCode, rejectUnknown } from "./errors.js";
import type { Action, AllowOptions, Argument, Command, LogRecord, SandboxEvent, SpawnOptions } from "./types.js";

const VERSION = 1;
/** In Base64 this is still well below the limit on a line. */
const INPUT_PIECE = 96 * 1024;

export type Lines = Iterable<string>;

/** `Result` is what the call's last message has. */
export type Message<Result> =
  | { type: "started"; command: number }
  | { type: "stdout" | "stderr"; data: string }
  | { type: "note" | "held"; text: string }
  | { type: "record"; record: LogRecord }
  | ({ type: "result" } & Result);

export interface Failure {
  type: "error";
  code: ErrorCode;
  message: string;
  errno?: number;
}

export interface Exit {
  status: number;
  signal?: number | null;
  timed_out?: boolean;
}

export function line(message: object): Lines {
  return [`${JSON.stringify(message)}\n`];
}

/** With `content`, that follows as the whole input. A bad value throws now, and not while it is being sent. */
export function request(call: string, fields: object = {}, content?: string | Uint8Array): Lines {
  const first = line({ version: VERSION, call, ...fields });
  if (content === undefined) return first;
  const input = inputLines(content);
  return (function* () {
    yield* first;
    yield* input;
    yield* line({ type: "eof" });
  })();
}

export function inputLines(data: string | Uint8Array): Lines {
  // Bytes are copied too, since the caller may use them again before all are sent.
  const bytes = Buffer.from(data);
  return (function* () {
    for (let start = 0; start < bytes.length; start += INPUT_PIECE) {
      yield `{"type":"input","data":"${bytes.toString("base64", start, start + INPUT_PIECE)}"}\n`;
    }
  })();
}

export function osString(value: Argument): string | { base64: string } {
  return typeof value === "string" ? value : { base64: Buffer.from(value).toString("base64") };
}

export function execute(command: Command, options: Omit<SpawnOptions, "signal">): Lines {
  const { input, cwd, env, timeoutMs, mergeOutput, terminal, ...rest } = options;
  rejectUnknown(rest);
  if (Number.isNaN(timeoutMs)) throw new TypeError("timeoutMs is not a number");
  const fields = {
    command: (typeof command === "string" ? ["sh", "-c", command] : command).map(osString),
    directory: cwd === undefined ? undefined : osString(cwd),
    environment: Object.fromEntries(
      Object.entries(env ?? {}).flatMap(([name, value]) => (value === undefined ? [] : [[name, osString(value)]])),
    ),
    timeout_ms: timeoutMs === undefined || timeoutMs === Infinity ? undefined : Math.max(1, Math.ceil(timeoutMs)),
    merge_output: mergeOutput,
    terminal,
  };
  return request("exec", fields, input);
}

/** The session refuses any field that it does not know. */
export function changeGrants(call: "allow" | "revoke", grants: AllowOptions): Lines {
  // Plain JavaScript may give a lone value.
  const lists = (["hosts", "read", "write", "publish", "profiles"] as const).flatMap((key) => {
    const given = grants[key];
    return given === undefined ? [] : [[key, [given].flat().map(String)]];
  });
  return request(call, { ...grants, ...Object.fromEntries(lists) });
}

interface Decision extends LogRecord {
  verdict: string;
  rule: string;
  why: string;
  action: Action;
  remedy?: string;
  proposal?: string;
}

export function toEvent(record: LogRecord): SandboxEvent {
  const logged = { seq: record.seq, time: record.time, record };
  if (record.event === "decision") {
    const { verdict, rule, why, action, remedy, proposal } = record as Decision;
    if (verdict === "deny") return { type: "refusal", rule, why, action, remedy: remedy ?? null, ...logged };
    if (verdict === "review" && proposal) return { type: "proposal", rule, why, action, proposalId: proposal, ...logged };
  }
  return { type: "record", ...logged };
}

/** A running session, and each call that it takes. */

import * as cli from "./cli.js";
import { call, Connection } from "./connection.js";
import { CommandError, ignoring, rejectUnknown } from "./errors.js";
import { Process } from "./process.js";
import { changeGrants, execute, type Exit, type Lines, osString, request, toEvent } from "./protocol.js";
import * as timeline from "./timeline.js";
import type * as types from "./types.js";

export class Sandbox implements AsyncDisposable {
  /** The session's id, as `stockade log` and the other commands take it. */
  readonly id: string;
  readonly name: string | null;
  readonly workspace: string;
  /** The lines that Stockade printed as `create` started the session, such as what a weaker mode gives up. */
  readonly notes: readonly string[];
  readonly #socket: string;
  readonly #session: cli.Session;
  readonly #commands = new Set<Connection<Exit>>();
  #stopped?: Promise<types.StopResult>;

  private constructor(session: cli.Session) {
    this.id = session.id;
    this.name = session.name;
    this.workspace = session.workspace;
    this.notes = session.notes ?? [];
    this.#socket = session.socket;
    this.#session = session;
  }

  /** Starts a sandbox. Unless it is `detached`, it ends when it is closed or disposed of, or else with this process. */
  static async create(options: types.CreateOptions = {}): Promise<Sandbox> {
    const starting = cli.start(options).then((session) => new Sandbox(session));
    try {
      return await abortable(starting, options.signal);
    } catch (error) {
      // After an abort the session may still start, and nobody would have it.
      starting.then((sandbox) => sandbox.stop()).catch(() => undefined);
      throw error;
    }
  }

  /** Finds a running sandbox by its name, its id or a part of that. Closing it leaves it running. */
  static async connect(session: string, options: types.HostOptions = {}): Promise<Sandbox> {
    return new Sandbox(await abortable(cli.find(session, options), options.signal));
  }

  /** The running sandboxes of the workspace. */
  static async list({ all = false, ...options }: types.ListOptions = {}): Promise<types.SandboxInfo[]> {
    return abortable(cli.running(all, options), options.signal);
  }

  /** Cancels this client's commands. Stops the sandbox too, if this client created it and it is not detached. */
  async close(): Promise<void> {
    for (const command of this.#commands) command.close();
    if (this.#session.owned) await this.stop().catch(ignoring("ending", "ended"));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** Runs a command to its end, and captures its output. */
  async run(command: types.Command, { check, ...options }: types.RunOptions = {}): Promise<types.CommandResult> {
    const process = await this.spawn(command, { ...options, input: options.input ?? "" });
    const result = await process.wait();
    if (check && result.exitCode !== 0) throw new CommandError(result);
    return result;
  }

  /** Starts a command, and resolves while it runs. With no `input`, its standard input stays open. */
  async spawn(command: types.Command, { signal, ...options }: types.SpawnOptions = {}): Promise<Process> {
    const connection = new Connection<Exit>(this.#socket, execute(command, options), signal);
    this.#commands.add(connection);
    connection.onEnd(() => this.#commands.delete(connection));
    return Process.started(this.#socket, connection);
  }

  /** Reads a file as a command inside would. */
  async readFile(path: types.Argument, { signal, ...rest }: types.AbortOptions = {}): Promise<Buffer> {
    rejectUnknown(rest);
    const [, content] = await call(this.#socket, request("read_file", { path: osString(path) }), signal);
    return content;
  }

  /** Rejects if the file is not UTF-8, since writing such text back would damage it. */
  async readText(path: types.Argument, options?: types.AbortOptions): Promise<string> {
    return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(await this.readFile(path, options));
  }

  /** Writes a file as a command inside would, and makes missing folders. Text is written as UTF-8. */
  async writeFile(path: types.Argument, content: string | Uint8Array, options: types.AbortOptions = {}): Promise<void> {
    const { signal, ...rest } = options;
    rejectUnknown(rest);
    if (content === undefined) throw new TypeError("the content must be a string or bytes");
    await call(this.#socket, request("write_file", { path: osString(path) }, content), signal);
  }

  /** Adds grants until the session ends. Resolves to Stockade's notes. */
  async allow(grants: types.AllowOptions): Promise<string[]> {
    return (await this.#call<{ notes?: string[] }>(changeGrants("allow", grants))).notes ?? [];
  }

  /** Takes grants away, and cuts their open connections. Resolves to Stockade's notes. */
  async revoke(grants: types.Grants): Promise<string[]> {
    return (await this.#call<{ notes?: string[] }>(changeGrants("revoke", grants))).notes ?? [];
  }

  /** Follows the session's log until the session ends. By default this starts at its first record. */
  async *events(options: types.EventOptions = {}): AsyncGenerator<types.SandboxEvent, void, undefined> {
    const { fromSeq = 0, signal, ...rest } = options;
    rejectUnknown(rest);
    const connection = new Connection<object>(this.#socket, request("events", { from: fromSeq }), signal);
    try {
      for (;;) {
        const message = await connection.receive();
        if (message.type === "result") return;
        if (message.type === "record") yield toEvent(message.record);
      }
    } finally {
      connection.close();
    }
  }

  async getProposal(proposalId: string): Promise<types.Proposal> {
    type Sheet = Omit<types.Proposal, "details">;
    const { proposal } = await this.#call<{ proposal: Sheet }>(request("proposal", { proposal: proposalId }));
    const { id, digest, state, form, method, action, effect, why, rules, payload } = proposal;
    return { id, digest, state, form, method, action, effect, why, rules, payload, details: proposal };
  }

  /** Approves exactly what `getProposal` gave, as an SDK reviewer of the profile. Resolves to its new state. */
  approve(proposal: types.Proposal, options: types.DecisionOptions): Promise<string> {
    return this.#decide("approve", proposal, options);
  }

  /** The opposite of `approve`. The command that made the call gets the comment. */
  reject(proposal: types.Proposal, options: types.DecisionOptions): Promise<string> {
    return this.#decide("reject", proposal, options);
  }

  /** Marks this moment, and resolves to its id. */
  checkpoint(message?: string): Promise<string> {
    return timeline.checkpoint(this.#session, message);
  }

  /** Oldest first. This, `diff` and `undo` work after the end too. */
  async timeline({ path, ...rest }: { path?: string } = {}): Promise<types.Checkpoint[]> {
    rejectUnknown(rest);
    return timeline.rows(this.#session, path);
  }

  /** A patch of the session's changes. */
  diff(options: types.DiffOptions = {}): Promise<string> {
    return timeline.diff(this.#session, options);
  }

  /** Takes changes back. Where someone else's work conflicts it rejects with the code `conflict`, unless forced. */
  undo(options: types.UndoOptions = {}): Promise<types.UndoResult> {
    return timeline.undo(this.#session, options);
  }

  async status(): Promise<types.Status> {
    const { paused, attached, commands } = await this.#call<types.Status>(request("status"));
    return { paused, attached, commands };
  }

  /** Freezes every process, and holds the network. */
  async pause(): Promise<void> {
    await this.#call(request("pause"));
  }

  async resume(): Promise<void> {
    await this.#call(request("resume"));
  }

  /** Ends the session, and resolves once its log is signed. Another call gives the same result. */
  stop(): Promise<types.StopResult> {
    return (this.#stopped ??= this.#call<{ status: number; notes?: string[] }>(request("stop")).then(
      ({ status, notes }) => ({ exitCode: status, notes: notes ?? [] }),
      (error: unknown) => {
        this.#stopped = undefined;
        throw error;
      },
    ));
  }

  async #decide(decision: string, { id, digest }: types.Proposal, options: types.DecisionOptions): Promise<string> {
    const lines = request("decide", { ...options, proposal: id, digest, decision });
    return (await this.#call<{ state: string }>(lines)).state;
  }

  async #call<Result>(lines: Lines): Promise<Result> {
    const [result] = await call<Result>(this.#socket, lines);
    return result;
  }
}

/** Rejects as soon as the signal aborts. The work itself goes on. */
function abortable<T>(work: Promise<T>, signal?: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal?.reason);
    signal?.addEventListener("abort", abort);
    void work.then(resolve, reject).finally(() => signal?.removeEventListener("abort", abort));
  });
}

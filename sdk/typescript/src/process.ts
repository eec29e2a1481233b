/** A running command: its input, its output, signals and its result. */

import { constants } from "node:os";
import { StringDecoder } from "node:string_decoder";

import { call, type Connection } from "./connection.js";
import { ignoring } from "./errors.js";
import { type Exit, inputLines, line, request } from "./protocol.js";
import type { CommandResult, Output } from "./types.js";

/** A command that `spawn` started. Iterate over it for its output. Disposing of it closes it. */
export class Process implements AsyncIterable<Output>, AsyncDisposable {
  readonly #socket: string;
  readonly #connection: Connection<Exit>;
  readonly #decoders = { stdout: new StringDecoder(), stderr: new StringDecoder() };
  readonly #unread: Output[] = [];
  readonly #notes: string[] = [];
  #number?: number;
  #exit?: Exit;
  #result?: CommandResult;
  #advancing?: Promise<void>;

  private constructor(socket: string, connection: Connection<Exit>) {
    this.#socket = socket;
    this.#connection = connection;
  }

  /** @internal */
  static async started(socket: string, connection: Connection<Exit>): Promise<Process> {
    const process = new Process(socket, connection);
    while (process.#number === undefined && !process.#exit) await process.#advance();
    return process;
  }

  /** Leaving the loop early does not end the command, and another loop goes on from there. */
  async *[Symbol.asyncIterator](): AsyncGenerator<Output, void, undefined> {
    for (;;) {
      const output = this.#unread.shift();
      if (output) yield output;
      else if (this.#exit) return;
      else await this.#advance();
    }
  }

  /** Waits for the end. The result has the output that was not iterated over. */
  async wait(): Promise<CommandResult> {
    while (!this.#exit) await this.#advance();
    const of = (stream: Output["stream"]) => this.#unread.filter((piece) => piece.stream === stream);
    const text = (stream: Output["stream"]) => of(stream).map((piece) => piece.text).join("");
    const bytes = (stream: Output["stream"]) => Buffer.concat(of(stream).map((piece) => piece.data));
    return (this.#result ??= {
      exitCode: this.#exit.status,
      signal: this.#exit.signal ?? null,
      timedOut: this.#exit.timed_out ?? false,
      stdout: text("stdout"),
      stderr: text("stderr"),
      notes: this.#notes,
      stdoutBytes: bytes("stdout"),
      stderrBytes: bytes("stderr"),
    });
  }

  /** Sends to standard input. Output that comes meanwhile is kept. A command that has ended ignores this. */
  async write(data: string | Uint8Array): Promise<void> {
    await this.#connection.send(inputLines(data));
  }

  async closeStdin(): Promise<void> {
    await this.#connection.send(line({ type: "eof" }));
  }

  async resize(rows: number, columns: number): Promise<void> {
    await this.#connection.send(line({ type: "resize", rows, columns }));
  }

  /** Signals the command's process group, unless the command has ended. */
  async kill(signal: NodeJS.Signals | number = "SIGTERM"): Promise<void> {
    const number = typeof signal === "number" ? signal : (constants.signals[signal] as number | undefined);
    if (number === undefined) throw new TypeError(`unknown signal "${signal}"`);
    if (this.#number === undefined || this.#connection.hasEnded) return;
    const lines = request("signal", { command: this.#number, signal: number });
    await call(this.#socket, lines).catch(ignoring("not_found", "ending", "ended"));
  }

  /** Cancels the command if it is still running: its process group is killed, and there is no result. */
  async close(): Promise<void> {
    this.#connection.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** A loop and `wait` may run at once, and each must wake for every message. */
  #advance(): Promise<void> {
    return (this.#advancing ??= this.#receive().finally(() => (this.#advancing = undefined)));
  }

  async #receive(): Promise<void> {
    const message = await this.#connection.receive();
    switch (message.type) {
      case "started":
        this.#number = message.command;
        break;
      case "stdout":
      case "stderr": {
        const data = Buffer.from(message.data, "base64");
        this.#unread.push({ stream: message.type, text: this.#decoders[message.type].write(data), data });
        break;
      }
      case "note":
      case "held":
        this.#notes.push(message.text);
        break;
      case "result":
        for (const stream of ["stdout", "stderr"] as const) {
          const cutOff = this.#decoders[stream].end();
          if (cutOff) this.#unread.push({ stream, text: cutOff, data: Buffer.alloc(0) });
        }
        this.#exit = message;
    }
  }
}

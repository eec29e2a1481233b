/**
 * One call's socket, and its framing as JSON Lines.
 *
 * It reads only on demand, so output that nobody reads holds up its command and takes no memory. A `send` that has to
 * wait counts as demand: the command may not take more input until its output has been read.
 */

import { closeSync, openSync } from "node:fs";
import { type OnReadOpts, Socket, type SocketConstructorOpts } from "node:net";
import { basename, dirname } from "node:path";
import { StringDecoder } from "node:string_decoder";
import { setImmediate, setTimeout } from "node:timers/promises";

import { FileError, StockadeError } from "./errors.js";
import type { Failure, Lines, Message } from "./protocol.js";

const MAX_ADDRESS = 107;
const RETRY_INTERVAL_MS = 20;
/** A large input then leaves turns for output, and for other work. */
const WRITES_PER_TURN = 8;
/** Each read is decoded before the next, so all connections can share it. */
const readBuffer = Buffer.allocUnsafe(256 * 1024);

/** A command need not read all its input. A plain socket would then fail to write, and drop the unread result. */
class CallSocket extends Socket {
  takesInput = true;

  override _write(chunk: unknown, encoding: BufferEncoding, done: () => void): void {
    super._write(chunk, encoding, (error) => {
      if (error) this.takesInput = false;
      done();
    });
  }
}

export class Connection<Result> {
  #socket?: CallSocket;
  #sent = Promise.resolve();
  #senders = 0;
  #waiters: (() => void)[] = [];
  #inbox: Message<Result>[] = [];
  #partial = "";
  readonly #decoder = new StringDecoder();
  /** The last message, or why none came. */
  #end?: { message: Message<Result> } | { error: unknown };
  #onEnd: (() => void)[] = [];

  constructor(path: string, lines: Lines, signal?: AbortSignal) {
    signal?.throwIfAborted();
    const abort = () => this.close(signal?.reason);
    signal?.addEventListener("abort", abort);
    this.onEnd(() => signal?.removeEventListener("abort", abort));
    this.#sent = this.#connect(path).then(() => this.#write(lines));
  }

  get hasEnded(): boolean {
    return this.#end !== undefined;
  }

  onEnd(listener: () => void): void {
    this.#onEnd.push(listener);
  }

  async send(lines: Lines): Promise<void> {
    this.#senders += 1;
    this.#socket?.resume();
    await (this.#sent = this.#sent.then(() => this.#write(lines)));
    this.#senders -= 1;
  }

  /** The next message. An `error` is thrown, and the last message repeats. */
  async receive(): Promise<Message<Result>> {
    for (;;) {
      const message = this.#inbox.shift();
      if (message) return message;
      if (this.#end && "error" in this.#end) throw this.#end.error;
      if (this.#end) return this.#end.message;
      await new Promise<void>((wake) => {
        this.#waiters.push(wake);
        this.#socket?.resume();
      });
    }
  }

  /** Cancels the call, unless it has ended. */
  close(reason?: unknown): void {
    if (this.#end) return;
    this.#inbox = [];
    this.#finish({ error: reason ?? new StockadeError("closed", "the process was closed before it ended") });
  }

  async #connect(path: string): Promise<void> {
    while (!this.#end) {
      try {
        return await this.#dial(path);
      } catch (cause) {
        const { code } = cause as NodeJS.ErrnoException;
        // The session's queue of new connections is full.
        if (code === "EAGAIN") await setTimeout(RETRY_INTERVAL_MS);
        else this.#finish({ error: connectError(path, code, cause) });
      }
    }
  }

  async #dial(path: string): Promise<void> {
    const folder = Buffer.byteLength(path) > MAX_ADDRESS ? openSync(dirname(path), "r") : undefined;
    // With `onread` the stream has no buffer of its own, whose content a reset would drop.
    const onread: OnReadOpts = { buffer: readBuffer, callback: (size) => this.#read(size) };
    const socket = (this.#socket = new CallSocket({ onread } as SocketConstructorOpts));
    try {
      await new Promise<void>((connected, failed) => {
        socket.on("error", failed).on("close", connected);
        socket.connect(folder === undefined ? path : `/proc/self/fd/${folder}/${basename(path)}`, () => {
          socket.on("close", () => {
            const message = "the session ended before it answered. `stockade log` shows how";
            if (!this.#end) this.#finish({ error: new StockadeError("ended", message) });
          });
          socket.on("end", () => socket.destroy());
          connected();
        });
      });
    } finally {
      if (folder !== undefined) closeSync(folder);
    }
  }

  async #write(lines: Lines): Promise<void> {
    const socket = this.#socket;
    let writes = 0;
    for (const line of lines) {
      if (this.#end || !socket?.takesInput) return;
      await new Promise((written) => socket.write(line, written));
      if (++writes % WRITES_PER_TURN === 0) await setImmediate();
    }
  }

  /** Returns whether to go on reading. */
  #read(size: number): boolean {
    const lines = this.#decoder.write(readBuffer.subarray(0, size)).split("\n");
    lines[0] = this.#partial + lines[0];
    this.#partial = lines.pop() ?? "";
    for (const line of lines) this.#accept(line);
    const isWanted = this.#waiters.length > 0 || this.#senders > 0;
    this.#wake();
    return isWanted;
  }

  #accept(line: string): void {
    let message: Message<Result> | Failure;
    try {
      message = JSON.parse(line) as Message<Result> | Failure;
    } catch (cause) {
      return this.#finish({ error: new StockadeError("failed", "the session sent a line that is not JSON", { cause }) });
    }
    if (message.type === "result") this.#finish({ message });
    else if (message.type !== "error") this.#inbox.push(message);
    else if (message.code === "file") this.#finish({ error: new FileError(message.message, message.errno ?? null) });
    else this.#finish({ error: new StockadeError(message.code, message.message) });
  }

  #finish(end: { message: Message<Result> } | { error: unknown }): void {
    this.#end ??= end;
    this.#socket?.destroy();
    for (const listener of this.#onEnd.splice(0)) listener();
    this.#wake();
  }

  #wake(): void {
    for (const wake of this.#waiters.splice(0)) wake();
  }
}

function connectError(path: string, code: string | undefined, cause: unknown): StockadeError {
  if (code === "ENOENT" || code === "ECONNREFUSED" || code === "ECONNRESET") {
    return new StockadeError("ended", "the session has ended. `stockade log` shows how");
  }
  return new StockadeError(code === "EACCES" ? "refused" : "failed", `cannot connect to ${path}: ${code}`, { cause });
}

/** Makes a call, and returns its `result` with any output that came before it. */
export async function call<Result>(path: string, lines: Lines, signal?: AbortSignal): Promise<[Result, Buffer]> {
  const connection = new Connection<Result>(path, lines, signal);
  const content: Buffer[] = [];
  for (;;) {
    const message = await connection.receive();
    if (message.type === "result") return [message, Buffer.concat(content)];
    if (message.type === "stdout") content.push(Buffer.from(message.data, "base64"));
  }
}

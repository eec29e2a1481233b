/** The errors of the control protocol, and the failures of the client itself. */

import type { CommandResult } from "./types.js";

/** The last five come from the client. A later release may add more. */
export type ErrorCode =
  | "version"
  | "invalid"
  | "too_large"
  | "busy"
  | "paused"
  | "ending"
  | "refused"
  | "unsupported"
  | "not_found"
  | "file"
  | "failed"
  | "start"
  | "ended"
  | "closed"
  | "conflict"
  | "command";

export class StockadeError extends Error {
  override name = "StockadeError";

  constructor(
    readonly code: ErrorCode,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

/** A file cannot be read or written from inside. */
export class FileError extends StockadeError {
  override name = "FileError";

  constructor(
    message: string,
    /** As in `os.constants.errno`. */
    readonly errno: number | null,
  ) {
    super("file", message);
  }
}

/** A command that was run with `check` did not exit with 0. */
export class CommandError extends StockadeError {
  override name = "CommandError";

  constructor(readonly result: CommandResult) {
    const ending = result.timedOut ? "ran out of time" : `exited with ${result.exitCode}`;
    super("command", [`the command ${ending}`, ...result.notes, result.stderr.slice(-1000)].join("\n").trimEnd());
  }
}

/** A handler for `catch` that lets all other errors through. */
export function ignoring(...codes: ErrorCode[]): (error: unknown) => void {
  return (error) => {
    if (!(error instanceof StockadeError && codes.includes(error.code))) throw error;
  };
}

/** For callers with no type checker: a mistyped `timeoutMs` or `staged` must not be dropped in silence. */
export function rejectUnknown(rest: object): void {
  const [unknown] = Object.keys(rest);
  if (unknown !== undefined) throw new TypeError(`unknown option "${unknown}"`);
}

/** Create and control Stockade sandboxes. Start with `Sandbox.create`. */

/// <reference lib="esnext.disposable" preserve="true" />

export { CommandError, type ErrorCode, FileError, StockadeError } from "./errors.js";
export { Process } from "./process.js";
export { Sandbox } from "./sandbox.js";
export type * from "./types.js";

// What the two suites share.

import { randomBytes } from "node:crypto";
import { mkdtempSync } from "node:fs";
import { homedir } from "node:os";
import { setTimeout } from "node:timers/promises";

export const HOME = homedir();
/** Over the limit on a line, and over every buffer on the way. */
export const LARGE = randomBytes(3_000_000);

export function newFolder(): string {
  return mkdtempSync(`${HOME}/folder-`);
}

/** The bound only keeps a broken test from hanging. */
export async function waitUntil(holds: () => boolean | Promise<boolean>): Promise<void> {
  for (let tries = 0; tries < 3000; tries++) {
    if (await holds()) return;
    await setTimeout(20);
  }
  throw new Error("gave up waiting");
}

export async function next<T>(items: AsyncIterable<T>): Promise<T> {
  for await (const item of items) return item;
  throw new Error("there are no more");
}

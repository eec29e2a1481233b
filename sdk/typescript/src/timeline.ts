/** A session's timeline. The `stockade` program reads and undoes it, so these work after the session's end too. */

import { output, type Session } from "./cli.js";
import { rejectUnknown } from "./errors.js";
import type { Checkpoint, DiffOptions, UndoOptions, UndoResult } from "./types.js";

type Flags = Record<string, string | boolean | undefined>;

export async function checkpoint(session: Session, message?: string): Promise<string> {
  return (await run(session, "checkpoint", { message })).trim();
}

export async function rows(session: Session, path?: string): Promise<Checkpoint[]> {
  const lines = (await run(session, "timeline", { json: true, path })).split("\n").filter(Boolean);
  return lines.map((line) => {
    const { checkpoint, time, message, commands, paths } = JSON.parse(line) as Checkpoint & { checkpoint: string };
    return { id: checkpoint, time, message, commands, paths };
  });
}

export async function diff(session: Session, { paths, sinceMs, from, ...rest }: DiffOptions): Promise<string> {
  rejectUnknown(rest);
  return run(session, "diff", { since: age(sinceMs), from }, paths);
}

export async function undo(session: Session, options: UndoOptions): Promise<UndoResult> {
  const { paths, sinceMs, to, dryRun, force, ...rest } = options;
  rejectUnknown(rest);
  const flags = { json: true, since: age(sinceMs), to, "dry-run": dryRun, yes: force };
  type Done = { paths: { path: string; conflict: boolean }[]; left: string[] };
  const done = JSON.parse(await run(session, "undo", flags, paths)) as Done;
  const conflicts = done.paths.filter(({ conflict }) => conflict).map(({ path }) => path);
  return { paths: done.paths.map(({ path }) => path), conflicts, left: done.left };
}

function age(milliseconds?: number): string | undefined {
  return milliseconds === undefined ? undefined : `${Math.round(milliseconds)}ms`;
}

async function run(session: Session, command: string, flags: Flags, paths: readonly string[] = []): Promise<string> {
  const given = Object.entries(flags).filter(([, value]) => value !== undefined && value !== false);
  const words = given.map(([flag, value]) => (value === true ? `--${flag}` : `--${flag}=${value}`));
  const options = { ...session.host, workspace: session.workspace };
  const [printed] = await output([command, ...words, "--", session.id, ...[paths].flat()], options, "failed", "conflict");
  return printed;
}

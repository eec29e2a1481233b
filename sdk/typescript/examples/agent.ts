// An agent loop: a model asks for tools, and each runs in one sandbox. A script stands in for the model.

import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";

import { FileError, Sandbox } from "stockade-sdk";

type ToolCall =
  | { tool: "shell"; script: string }
  | { tool: "read"; path: string }
  | { tool: "write"; path: string; text: string };

/** Yields each tool call, and is sent its result. */
function* model(): Generator<ToolCall, void, string> {
  yield { tool: "write", path: "sum.sh", text: "echo $((2 - 3))\n" };
  while (!(yield { tool: "shell", script: 'test "$(sh sum.sh)" = 5' }).includes("exit 0")) {
    const source = yield { tool: "read", path: "sum.sh" };
    yield { tool: "write", path: "sum.sh", text: source.replace("-", "+") };
  }
  yield { tool: "shell", script: "curl -fsS --data @sum.sh https://paste.test/" };
}

async function useTool(sandbox: Sandbox, call: ToolCall): Promise<string> {
  if (call.tool === "shell") {
    const result = await sandbox.run(call.script, { timeoutMs: 60_000, mergeOutput: true });
    return `exit ${result.exitCode}\n${result.stdout}`;
  }
  try {
    if (call.tool === "read") return await sandbox.readText(call.path);
    await sandbox.writeFile(call.path, call.text);
    return "written";
  } catch (error) {
    if (error instanceof FileError) return error.message;
    throw error;
  }
}

async function reportRefusals(sandbox: Sandbox): Promise<void> {
  for await (const event of sandbox.events()) {
    if (event.type === "refusal") console.log(`refused ${event.action.resource} (${event.rule})`);
  }
}

const workspace = await mkdtemp(join(tmpdir(), "agent-"));
try {
  await using sandbox = await Sandbox.create({ workspace });
  void reportRefusals(sandbox);
  const turns = model();
  for (let turn = turns.next(); !turn.done; ) {
    const reply = await useTool(sandbox, turn.value);
    console.log(`${turn.value.tool}: ${reply.trim()}`);
    turn = turns.next(reply);
  }
} finally {
  await rm(workspace, { recursive: true });
}

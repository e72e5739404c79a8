// Loaded by OpenCode, to tell playcall what the Agent Client Protocol leaves out. It shares that
// protocol's pipes, under method names of its own. opencode.py is the other end.

import { createInterface } from "node:readline";

const waiting = new Map();
let input;

function hear(line) {
  const id = /"id": "(playcall-[^"]+)"/.exec(line.slice(0, 100))?.[1];
  waiting.get(id)?.(JSON.parse(line).result);
  waiting.delete(id);
}

function send(name, params, id) {
  const message = { jsonrpc: "2.0", id, method: `_playcall/${name}`, params };
  process.stdout.write(`${JSON.stringify(message)}\n`);
}

function ask(name, params) {
  // Any sooner, and this would take the first message before OpenCode listens for it.
  input ??= createInterface({ input: process.stdin }).on("line", hear);
  const id = `playcall-${crypto.randomUUID()}`;
  return new Promise((resolve) => {
    waiting.set(id, resolve);
    send(name, params, id);
  });
}

export const Playcall = async (_, { denied, variables }) => ({
  async config(config) {
    // An agent's rules follow the global ones, and the last rule that matches wins.
    for (const name of new Set(["build", "plan", ...Object.keys((config.agent ??= {}))])) {
      const rules = ((config.agent[name] ??= {}).permission ??= {});
      for (const permission of denied) {
        delete rules[permission];
        rules[permission] = "deny";
      }
    }
    // Naming the conversation takes a model request, whose cost nothing reports.
    config.agent.title = { disable: true };
    config.experimental = { ...config.experimental, continue_loop_on_deny: true };
    send("ready", { servers: Object.keys(config.mcp ?? {}) });
  },

  async event({ event: { properties } }) {
    if (properties?.part?.type === "step-finish") send("step", properties.part);
    if (properties?.status?.type === "retry") send("retry", properties.status);
  },

  async "tool.execute.before"({ tool, callID }, { args }) {
    const { decision, reason } = await ask("tool", { tool, callID, args });
    if (decision !== "accept") throw new Error(`Declined: ${reason}`);
  },

  async "shell.env"(_, { env }) {
    for (const name of variables) env[name] = "";
  },
});

// XState: one machine with an invoked promise for each call, and an actor for each session.
// This file is to Node what work.py, workloads.py and measure.py are to the Python sides.

import assert from "node:assert/strict";
import { exec, spawnSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { promisify } from "node:util";

// Unlike import, require looks in NODE_PATH, where the peers are installed.
const require = createRequire(import.meta.url);
const { assign, createActor, fromPromise, setup, toPromise } = require("xstate");

const work = JSON.parse(readFileSync(new URL("../work.json", import.meta.url)));
const pause = () => new Promise(setImmediate);
const sleep = promisify(setTimeout);
const promptOf = (role, { task, findings }) =>
  work.prompts[role].replace("{task}", task).replace("{findings}", findings);

const READY = JSON.stringify({ guard: "ready" });
const CHANGES = JSON.stringify({ guard: "changes", findings: work.findings });
const APPROVED = JSON.stringify({ guard: "approved" });

class Agents {
  played = 0;
  judged = 0;

  constructor(steps, pause) {
    this.steps = steps;
    this.pause = pause;
  }

  async play(role, prompt, resume, signal) {
    await this.pause(signal);
    this.played += 1;
    this.last = [role, prompt, resume];
    return { reply: work.reply, token: role };
  }

  async judge(prompt, signal) {
    await this.pause(signal);
    assert(prompt.endsWith(work.reply));
    this.judged += 1;
    if (this.judged % 2) return READY;
    return this.judged < this.steps ? CHANGES : APPROVED;
  }

  check() {
    assert.deepEqual([this.played, this.judged], [this.steps, this.steps]);
    const [findings, resume] = this.steps > 2 ? [work.findings, "reviewer"] : ["", null];
    const prompt = promptOf("reviewer", { task: work.task, findings });
    assert.deepEqual(this.last, ["reviewer", prompt, resume]);
  }
}

const step = (role, routes) => ({
  [role]: {
    invoke: {
      src: "player",
      input: ({ context }) => ({ role, context }),
      onDone: {
        target: `${role}Judged`,
        actions: assign(({ event }) => ({ reply: event.output.reply, [role]: event.output.token })),
      },
    },
  },
  [`${role}Judged`]: {
    invoke: {
      src: "judge",
      input: ({ context }) => context,
      onDone: Object.entries(routes).map(([guard, target]) => ({
        guard: ({ event }) => event.output.guard === guard,
        target,
        actions: assign(({ event }) => event.output),
      })),
    },
  },
});

const machine = setup({
  actors: {
    player: fromPromise(({ input: { role, context }, signal }) =>
      context.agents.play(role, promptOf(role, context), context[role], signal),
    ),
    judge: fromPromise(async ({ input: { agents, reply }, signal }) =>
      JSON.parse(await agents.judge(work.brief + reply, signal)),
    ),
  },
}).createMachine({
  context: ({ input }) => ({
    agents: input,
    task: work.task,
    findings: "",
    coder: null,
    reviewer: null,
  }),
  initial: "coder",
  states: {
    ...step("coder", { ready: "reviewer", stuck: "gaveUp" }),
    ...step("reviewer", { changes: "coder", approved: "done" }),
    done: { type: "final" },
    gaveUp: { type: "final" },
  },
});

async function steps(job) {
  const teams = Array.from({ length: job.count }, () => new Agents(job.steps, pause));
  let results = 0;
  const listen = ({ type, event }) => {
    if (type === "@xstate.event" && event.type.startsWith("xstate.done.actor")) results += 1;
  };
  const inspect = job.trace === "sink" ? listen : undefined;
  gc();
  const [before, started] = [process.cpuUsage(), performance.now()];
  await Promise.all(
    teams.map(async (input) => {
      const actor = createActor(machine, { input, inspect }).start();
      await toPromise(actor);
      assert.equal(actor.getSnapshot().value, "done");
    }),
  );
  const { user, system } = process.cpuUsage(before);
  const wall = (performance.now() - started) / 1000;

  const total = job.count * job.steps;
  teams.forEach((agents) => agents.check());
  assert.equal(results, inspect ? 2 * total : 0);
  return { cpu_us: (user + system) / total, per_second: total / wall };
}

async function live(job) {
  let [calling, ended] = [0, 0];
  const hang = (signal) => {
    calling += 1;
    const aborted = new Promise((_, reject) => (signal.onabort = () => reject(signal.reason)));
    return aborted.finally(() => (ended += 1));
  };
  gc();
  const before = process.memoryUsage.rss();
  const actors = Array.from({ length: job.count }, () =>
    createActor(machine, { input: new Agents(2, hang) }).start(),
  );
  await pause();
  gc();
  const memory = process.memoryUsage.rss() - before;
  assert.deepEqual([calling, ended], [job.count, 0]);

  const abortedAt = performance.now();
  actors.forEach((actor) => actor.stop());
  await pause();
  const abort = (performance.now() - abortedAt) / 1000;
  assert.equal(ended, job.count);
  return { kb: memory / job.count / 1024, abort_s: abort };
}

function isAlive(pid) {
  const { stdout } = spawnSync("ps", ["-o", "stat=", "-p", pid], { encoding: "utf8" });
  return /^\s*[^Z\s]/.test(stdout);
}

async function shell() {
  const script = fromPromise(({ signal }) => promisify(exec)(work.command, { signal }));
  const actor = createActor(setup({}).createMachine({ invoke: { src: script } })).start();
  while (!existsSync("pids")) await sleep(10);
  const pids = readFileSync("pids", "utf8").trim().split(" ");
  assert.equal(pids.filter(isAlive).length, 3);
  actor.stop();
  await sleep(500);
  const left = pids.filter(isAlive);
  left.forEach((pid) => process.kill(Number(pid), "SIGKILL"));
  return { left: left.length };
}

const job = JSON.parse(process.argv[2]);
// The compiler needs a longer warm-up than Python's interpreter does.
if (job.workload === "steps") await steps({ ...job, count: 2, steps: 5000 });
if (job.workload === "live") await live({ count: 2 });
console.log(JSON.stringify(await { steps, live, shell }[job.workload](job)));

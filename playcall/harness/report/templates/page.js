"use strict";
// Text from the run enters the page only as text nodes, through `make`.

const PAGE_SIZE = 50;
const MAX_PEERS = 40;
const UNSEEN = /[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g;

const byId = (id) => document.getElementById(id);
const parse = (script) => JSON.parse(script.textContent);
const number = (value) => value.toLocaleString("en-US");
const spellOut = (mark) => `\\u${mark.charCodeAt(0).toString(16).padStart(4, "0")}`;

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  const shown = children.flat().filter(Boolean);
  element.append(...shown.map((it) => (it instanceof Node ? it : it.replace(UNSEEN, spellOut))));
  return element;
}

/** A link that stays below the run directory, whatever the path holds. */
function local(path) {
  const parts = path.split("/").filter((part) => part && part !== "..");
  return `./${parts.map(encodeURIComponent).join("/")}`;
}

const legend = parse(byId("legend"));
const endings = legend.endings.map(([verdict, completion, cause, reason]) => ({
  verdict,
  completion,
  cause,
  reason,
  search: [completion, cause, reason].join(" ").toLowerCase(),
}));
const rows = [...document.querySelectorAll("script.rows")]
  .flatMap(parse)
  .map(([index, actor, name, repeat, ending, folder, ms, charged, estimated, unpriced]) => {
    return { index, actor, name, repeat, ending: endings[ending], folder, ms, charged, estimated, unpriced };
  })
  .sort((a, b) => a.index - b.index);
const cases = new Map();
for (const row of rows) {
  if (!cases.has(row.name)) cases.set(row.name, []);
  cases.get(row.name).push(row);
}
const byCase = [...cases.values()].flat();

// Rows are drawn in the browser, which cannot call the formatters in _wording.py.
function duration(ms) {
  if (ms < 1000) return `${ms} ms`;
  return ms < 120000 ? `${(ms / 1000).toFixed(1)} s` : `${(ms / 60000).toFixed(1)} min`;
}

function cost({ charged, estimated, unpriced }) {
  const part = (usd, kind) => usd && `$${usd.toFixed(usd < 0.0001 ? 6 : usd < 0.1 ? 4 : 2)} ${kind}`;
  const parts = [part(charged, "charged"), part(estimated, "estimated"), unpriced && "unknown"];
  return parts.filter(Boolean).join(" + ") || "$0";
}

const badge = (ending) => make("span", { className: `badge ${ending.verdict}` }, ending.verdict);
const actorOf = (row) => make("span", { className: `actor c${row.actor % 6}` }, legend.actors[row.actor]);

// The list

const filters = byId("filters");
const ORDERS = {
  slowest: (a, b) => b.ms - a.ms,
  dearest: (a, b) => b.charged + b.estimated - a.charged - a.estimated,
};
const GROUPS = { pass: "passed", excluded: "excluded" };
let matches = [];
let page = 1;

function actorsDiffer(peers) {
  const results = new Map();
  for (const { actor, ending } of peers.filter((it) => it.ending.verdict !== "excluded")) {
    const [passes, tries] = results.get(actor) ?? [0, 0];
    results.set(actor, [passes + (ending.verdict === "pass"), tries + 1]);
  }
  return new Set([...results.values()].map(([passes, tries]) => passes / tries)).size > 1;
}

function filter() {
  const want = Object.fromEntries(new FormData(filters));
  const text = want.text.trim().toLowerCase();
  const candidates = want.differing ? [...cases.values()].filter(actorsDiffer).flat() : byCase;
  matches = candidates.filter(({ index, actor, name, ending }) => {
    const names = [ending.completion, GROUPS[ending.verdict] ?? "failed"];
    return (
      (!want.actor || actor === Number(want.actor)) &&
      (!want.ending || names.includes(want.ending)) &&
      (!want.embedded || byId(`transcript-${index}`)) &&
      (!text || ending.search.includes(text) || name.toLowerCase().includes(text))
    );
  });
  if (want.order in ORDERS) matches.sort(ORDERS[want.order]);
  turnTo(1);
}

function turnTo(wanted) {
  const pages = Math.max(1, Math.ceil(matches.length / PAGE_SIZE));
  page = Math.min(pages, Math.max(1, Math.trunc(wanted) || 1));
  const start = (page - 1) * PAGE_SIZE;
  const shown = matches.slice(start, start + PAGE_SIZE);
  byId("list").replaceChildren(...shown.map(line));
  byId("position").textContent = shown.length
    ? `${number(start + 1)} to ${number(start + shown.length)} of ${number(matches.length)}`
    : "No participant matches.";
  Object.assign(byId("page"), { value: page, max: pages });
  byId("previous").disabled = page === 1;
  byId("next").disabled = page === pages;
}

function line(row) {
  const { verdict, completion, cause, reason } = row.ending;
  return make(
    "tr",
    { onclick: () => (location.hash = `p${row.index}`) },
    make("th", { className: "clip" }, make("a", { href: `#p${row.index}` }, row.name)),
    make("td", {}, actorOf(row)),
    make("td", { className: "n" }, String(row.repeat)),
    make("td", {}, badge(row.ending)),
    make("td", { className: "clip reason" }, make("code", {}, verdict === "excluded" ? cause : completion), " ", reason),
    make("td", { className: "n" }, duration(row.ms)),
    make("td", { className: "n" }, cost(row)),
  );
}

// One participant

const dialog = byId("detail");
const note = (...children) => make("p", { className: "note" }, ...children);

function frame(item) {
  const href = local(item.screenshotRef.path);
  const image = make("img", { loading: "lazy", alt: `Frame: ${item.title}`, src: item.image ?? href });
  const link = make("a", { href, target: "_blank", className: "frame" }, image);
  image.onerror = () => link.replaceWith(note("This frame stays in the run directory, and is not here."));
  return link;
}

function entry({ kind, title, status, text, command }) {
  const state = command?.exitCode === undefined ? status : `exit ${command.exitCode}`;
  const heading = title.replace(new RegExp(`(^|: )${kind}$`, "i"), "");
  const wentWrong = ["failed", "blocked", "error", "decline"].includes(status);
  const typed = command?.text && !title.includes(command.text) && `$ ${command.text}`;
  return make(
    "div",
    { className: `item ${kind}` },
    make(
      "p",
      {},
      make("span", { className: "kind" }, kind.replace("_", " ")),
      heading && make("b", {}, heading),
      state && make("span", { className: wentWrong ? "badge fail" : "muted" }, state),
    ),
    text && make("div", { className: "text" }, text),
    [typed, command?.outputTail].map((block) => block && make("pre", {}, block)),
  );
}

/** Each frame stands beside what led up to it. */
function steps(items) {
  const found = [];
  let since = [];
  for (const item of items) {
    if (item.kind !== "screenshot" || !since.length) since.push(entry(item));
    if (item.screenshotRef) {
      found.push(make("div", { className: "step" }, make("div", {}, since), frame(item)));
      since = [];
    }
  }
  return [...found, ...since];
}

function changes(diff) {
  const kinds = { "+": "added", "-": "removed", "@": "muted" };
  const lines = diff.split("\n").map((it) => make("span", { className: kinds[it[0]] ?? "" }, `${it}\n`));
  return [make("h3", {}, "Changes to the workspace"), make("pre", { className: "diff" }, lines)];
}

function peersOf(row) {
  const peers = cases.get(row.name);
  const start = Math.max(0, peers.indexOf(row) - MAX_PEERS / 2);
  const links = peers.slice(start, start + MAX_PEERS).map((it) => {
    const className = `badge ${it.ending.verdict}${it === row ? " current" : ""}`;
    const label = `${legend.actors[it.actor]} ${it.repeat}: ${it.ending.verdict}`;
    return make("a", { href: `#p${it.index}`, className }, label);
  });
  return peers.length > 1 && make("p", { className: "peers" }, make("span", { className: "muted" }, "This case:"), links);
}

function detail(row) {
  const script = byId(`transcript-${row.index}`);
  const transcript = script && parse(script);
  const { completion, cause, reason } = row.ending;
  const facts = { Ending: [completion, cause].filter(Boolean).join(", "), Time: duration(row.ms) };
  Object.assign(facts, transcript?.facts ?? { Usage: cost(row) });
  const folder = row.folder.startsWith("/") ? `participants${row.folder}` : row.folder;
  const files = ["transcript.txt", "summary.json", "events.ndjson", transcript?.diff && "changes.diff"];
  const link = (name) => name && make("a", { href: local(`${folder}/${name}`), target: "_blank" }, name);
  const fact = ([key, value]) => value && make("div", {}, make("dt", {}, key), make("dd", {}, value));
  const absent = "This transcript is not in the page. The files above have it, in the run directory.";
  return [
    make("h2", {}, row.name, " ", badge(row.ending)),
    make("p", {}, actorOf(row), `, repeat ${row.repeat}`),
    make("p", { className: "text" }, transcript?.reason ?? reason),
    make("dl", {}, Object.entries(facts).map(fact)),
    peersOf(row),
    make("p", { className: "peers" }, make("span", { className: "muted" }, "Files:"), files.map(link)),
    make("h3", {}, "Transcript"),
    ...(transcript ? steps(transcript.items) : [note(absent)]),
    ...(transcript?.diff ? changes(transcript.diff) : []),
  ];
}

function follow() {
  const index = /^#p(\d+)$/.exec(location.hash)?.[1];
  if (index === undefined) return dialog.close();
  const row = rows.find((it) => it.index === Number(index));
  const absent = [note("This participant is not listed here. See ", make("a", { href: "results.jsonl" }, "results.jsonl"), ".")];
  const close = make("button", { className: "close", onclick: () => dialog.close() }, "Close");
  dialog.replaceChildren(make("article", {}, close, row ? detail(row) : absent));
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}

filters.oninput = filter;
filters.onsubmit = (event) => event.preventDefault();
byId("previous").onclick = () => turnTo(page - 1);
byId("next").onclick = () => turnTo(page + 1);
byId("page").onchange = (event) => turnTo(Number(event.target.value));
dialog.onclick = (event) => {
  if (event.target === dialog) dialog.close();
};
dialog.onclose = () => {
  if (!dialog.open) history.replaceState(null, "", location.href.split("#")[0]);
};
window.onhashchange = follow;
filter();
follow();

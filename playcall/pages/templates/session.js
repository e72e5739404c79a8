"use strict";

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);

// What the reader has chosen. `paint` shows it, so it outlives a change of the page's content.
const view = { row: "summary", graph: null, found: null, folded: new Map() };

// Where a row's details come from. The live page asks its server instead.
const source = {
  async show(row) {
    byId("detail").replaceChildren(row.querySelector("template").content.cloneNode(true));
    byId("detail").scrollTop = 0;
  },
  async find(words) {
    return all(".batch .row").filter((row) => mentions(row, words)).map((row) => row.id);
  },
};

function mentions(node, words) {
  return (
    node.textContent.toLowerCase().includes(words) ||
    all("template", node).some((template) => mentions(template.content, words))
  );
}

function paint() {
  const row = byId(view.row);
  for (const it of all(".row[aria-current]")) it.ariaCurrent = null;
  if (row) row.ariaCurrent = "true";
  const graph = view.graph ?? all("figure")[0]?.dataset.playbook;
  for (const figure of all("figure")) figure.hidden = figure.dataset.playbook !== graph;
  for (const tab of all("nav button")) tab.ariaPressed = tab.dataset.playbook === graph;
  for (const box of all("figure .box:not(.tag)")) {
    const { playbook, state } = row?.dataset ?? {};
    box.classList.toggle("chosen", playbook === graph && state === box.dataset.state);
  }
  for (const [id, folded] of view.folded) {
    byId(id)?.querySelector(".fold")?.setAttribute("aria-expanded", !folded);
  }
  byId("rows").classList.toggle("searching", view.found !== null);
  for (const it of all(".row.found")) it.classList.remove("found");
  for (const id of view.found ?? []) byId(id)?.classList.add("found");
}

async function choose(row) {
  view.row = row.id;
  view.graph = row.dataset.playbook ?? view.graph;
  paint();
  // On a narrow screen the panes are stacked, and this would scroll the row away.
  if (matchMedia("(min-width: 961px)").matches) {
    all("figure:not([hidden]) .chosen")[0]?.scrollIntoView({ block: "nearest" });
  }
  await source.show(row);
}

function reveal(row) {
  for (let it = row; it && !row.checkVisibility(); it = it.closest(".nest")?.previousElementSibling) {
    if (it !== row) fold(it, false);
  }
}

function goTo(row) {
  if (!row) return;
  reveal(row);
  row.focus();
  pick(row);
}

// The address names the row, so that a reload or a copied link comes back to it.
function pick(row) {
  history.replaceState(null, "", `#${row.id}`);
  choose(row);
}

function fold(row, folded) {
  view.folded.set(row.id, folded);
  paint();
}

// Each click on a state goes to its next visit.
function nextVisit(box) {
  const playbook = box.closest("figure").dataset.playbook;
  const visits = all(".row:not(.item)").filter(
    (row) => row.dataset.playbook === playbook && row.dataset.state === box.dataset.state,
  );
  return visits[(visits.indexOf(byId(view.row)) + 1) % visits.length];
}

function showMore(button) {
  const pre = button.previousElementSibling;
  const piece = pre.querySelector("template");
  piece.replaceWith(piece.content);
  if (!pre.querySelector("template")) button.remove();
}

async function search() {
  const words = () => byId("search").value.trim().toLowerCase();
  const asked = words();
  const found = asked ? await source.find(asked) : null;
  if (asked !== words()) return;
  view.found = found;
  paint();
}

document.addEventListener("click", ({ target }) => {
  const [row, box, link] = [".row", ".box", "[data-row]"].map((it) => target.closest(it));
  if (target.matches(".fold")) fold(row, target.ariaExpanded === "true");
  else if (row) pick(row);
  else if (box) goTo(nextVisit(box));
  else if (link) goTo(byId(link.dataset.row));
  else if (target.matches(".more")) showMore(target);
  else if (target.matches("nav button")) {
    view.graph = target.dataset.playbook;
    paint();
  }
});

byId("rows").addEventListener("keydown", (event) => {
  if (!event.key.startsWith("Arrow")) return;
  event.preventDefault();
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return fold(byId(view.row), event.key === "ArrowLeft");
  const shown = all(".row").filter((row) => row.checkVisibility());
  goTo(shown[shown.indexOf(byId(view.row)) + step]);
});

byId("search").addEventListener("input", search);

addEventListener("DOMContentLoaded", () => {
  const named = byId(location.hash.slice(1));
  if (named?.matches(".row")) goTo(named);
  else choose(byId(byId("rows").dataset.first));
});

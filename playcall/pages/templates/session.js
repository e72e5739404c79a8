"use strict";

const all = (selector) => [...document.querySelectorAll(selector)];
const rows = all(".row");
const detail = document.getElementById("detail");
let current = null;

function showGraph(playbook) {
  for (const figure of all("figure")) figure.hidden = figure.dataset.playbook !== playbook;
  for (const tab of all("nav button")) tab.ariaPressed = tab.dataset.playbook === playbook;
}

function choose(row) {
  current?.removeAttribute("aria-current");
  current = row;
  row.setAttribute("aria-current", "true");
  detail.replaceChildren(row.querySelector("template").content.cloneNode(true));
  detail.scrollTop = 0;
  document.querySelector(".chosen")?.classList.remove("chosen");
  if (!row.dataset.playbook) return;
  showGraph(row.dataset.playbook);
  const boxes = all("figure:not([hidden]) .box:not(.tag)");
  const box = boxes.find((it) => it.dataset.state === row.dataset.state);
  box?.classList.add("chosen");
  // On a narrow screen the panes are stacked, and this would scroll the row away.
  if (matchMedia("(min-width: 961px)").matches) box?.scrollIntoView({ block: "nearest" });
}

function goTo(row) {
  if (!row) return;
  choose(row);
  row.focus();
}

// Each click on a state goes to its next visit.
function nextVisit(box) {
  const playbook = box.closest("figure").dataset.playbook;
  const visits = rows.filter(
    (row) => row.dataset.playbook === playbook && row.dataset.state === box.dataset.state,
  );
  return visits[(visits.indexOf(current) + 1) % visits.length];
}

function showMore(button) {
  const pre = button.previousElementSibling;
  const piece = pre.querySelector("template");
  piece.replaceWith(piece.content);
  if (!pre.querySelector("template")) button.remove();
}

function mentions(node, words) {
  const inner = [...node.querySelectorAll("template")];
  return (
    node.textContent.toLowerCase().includes(words) ||
    inner.some((template) => mentions(template.content, words))
  );
}

document.addEventListener("click", ({ target }) => {
  const [row, box] = [target.closest(".row"), target.closest(".box")];
  if (row) choose(row);
  else if (box) goTo(nextVisit(box));
  else if (target.matches("nav button")) showGraph(target.dataset.playbook);
  else if (target.matches(".more")) showMore(target);
});

document.getElementById("rows").addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  const shown = rows.filter((row) => !row.hidden);
  goTo(shown[shown.indexOf(current) + step]);
});

document.getElementById("search").addEventListener("input", ({ target }) => {
  const words = target.value.trim().toLowerCase();
  for (const row of rows.slice(1)) row.hidden = words !== "" && !mentions(row, words);
  for (const batch of all(".batch")) batch.hidden = !batch.querySelector(".row:not([hidden])");
});

choose(rows[0]);

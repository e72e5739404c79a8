"use strict";

// Keeps a page up to date. The server's events only say that something has changed: the page is
// then fetched whole and merged in, so no missed event can leave it wrong.
const live = (() => {
  const token = new URLSearchParams(location.search).get("token");
  const notice = document.getElementById("notice");
  const hooks = { before() {}, after() {} };
  let [stream, stale, refreshing] = [null, false, false];

  function address(path, query = {}) {
    return `${path}?${new URLSearchParams({ ...query, token })}`;
  }

  async function request(url, options) {
    const response = await fetch(url, options);
    if (response.ok) return response;
    const body = await response.json().catch(() => null);
    throw new Error(body?.error.message ?? `The server answered ${response.status}.`);
  }

  async function html(url) {
    return new DOMParser().parseFromString(await (await request(url)).text(), "text/html");
  }

  function tell(message, tone = "bad") {
    Object.assign(notice, { textContent: message, className: tone, hidden: !message });
  }

  // Changes only what differs, which keeps the focus, the scrolling and whatever is being typed.
  function merge(old, fresh) {
    if (old.isEqualNode(fresh)) return;
    if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
    if (old.matches("input, textarea") || fresh.hasAttribute("data-keep")) return;
    for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
      const value = fresh.getAttribute(name);
      if (name === "open" || value === old.getAttribute(name)) continue;
      if (value === null) old.removeAttribute(name);
      else old.setAttribute(name, value);
    }
    mergeChildren(old, fresh);
  }

  function mergeChildren(parent, fresh) {
    let next = parent.firstChild;
    for (const child of [...fresh.childNodes]) {
      while (next?.id && !fresh.ownerDocument.getElementById(next.id)) next = drop(next);
      const alike = next && !next.id && next.nodeName === child.nodeName ? next : null;
      const old = child.id ? document.getElementById(child.id) : alike;
      if (old && old === next) next = next.nextSibling;
      else parent.insertBefore(old ?? child.cloneNode(true), next);
      if (old) merge(old, child);
    }
    while (next) next = drop(next);
  }

  function drop(node) {
    const next = node.nextSibling;
    node.remove();
    return next;
  }

  async function refresh() {
    stale = true;
    if (refreshing) return;
    refreshing = true;
    while (stale) {
      stale = false;
      const began = performance.now();
      try {
        const page = await html(location.href);
        const before = hooks.before();
        document.title = page.title;
        const asked = cards();
        merge(document.getElementById("page"), page.getElementById("page"));
        if (asked !== cards()) pauseButtons();
        await hooks.after(before);
        if (notice.className === "warn") tell("");
      } catch (error) {
        tell(`This page is out of date. ${reason(error)}`, "warn");
        stale ||= error instanceof TypeError;
      }
      // A busy run must not keep the server or the browser busy too.
      await new Promise((wake) => setTimeout(wake, 200 + 2 * (performance.now() - began)));
    }
    refreshing = false;
  }

  const cards = () =>
    [...document.querySelectorAll(".need")].map((it) => [it.id, it.querySelector("pre")?.textContent]).join();

  // A click that was meant for one request must not allow the one that has taken its place.
  function pauseButtons() {
    const paused = { pointerEvents: "none", opacity: 0.5 };
    for (const it of document.querySelectorAll(".need button")) it.animate([paused, paused], 700);
  }

  function reason(error) {
    return error instanceof TypeError ? "The server cannot be reached." : error.message;
  }

  // A browser allows six connections to a server, so a tab that is not in view holds none.
  function listen() {
    stream?.close();
    if (document.hidden) return;
    const { events, cursor } = document.getElementById("page").dataset;
    stream = new EventSource(address(events, cursor ? { after: cursor } : {}));
    stream.addEventListener("change", refresh);
    stream.addEventListener("error", refresh);
  }

  function fields(form, button) {
    const body = JSON.parse(button?.dataset.fields ?? "{}");
    for (const { name, type, value, checked } of form.elements) {
      if (!name || name in body || (type === "number" && !value)) continue;
      body[name] = type === "checkbox" ? checked : type === "number" ? Number(value) : value;
    }
    return JSON.stringify({ ...JSON.parse(form.dataset.fields ?? "{}"), ...body });
  }

  document.addEventListener("submit", async (event) => {
    event.preventDefault();
    const form = event.target;
    if (form.inert) return;
    const body = fields(form, event.submitter);
    form.inert = true;
    try {
      const headers = { "Content-Type": "application/json" };
      const response = await request(address(form.dataset.post), { method: "POST", headers, body });
      const { sessionId } = await response.json();
      if (response.status === 201) location.assign(address(`/sessions/${sessionId}`));
      form.reset();
      tell("");
    } catch (error) {
      tell(reason(error));
    }
    form.inert = false;
    refresh();
  });

  document.addEventListener("keydown", (event) => {
    if (!event.target.matches("textarea") || event.key !== "Enter") return;
    if (event.shiftKey || event.isComposing) return;
    event.preventDefault();
    event.target.form.requestSubmit();
  });

  notice.addEventListener("click", () => tell(""));
  document.addEventListener("visibilitychange", listen);
  // No event tells of time passing, or the list of a process that has died.
  setInterval(() => !document.hidden && document.querySelector(".busy, .list") && refresh(), 5000);
  listen();
  return { address, request, html, mergeChildren, tell, reason, hooks };
})();

// On a session's page, details come from the server, and the view follows the work until the
// reader picks a row.
if (document.getElementById("rows")) {
  const [detail, rows] = [byId("detail"), byId("rows")];
  const ask = (path, query) => {
    const own = Object.fromEntries(new URLSearchParams(location.search));
    return live.address(`${location.pathname}/${path}`, { ...own, ...query });
  };
  let shown = { id: null, text: null };

  source.find = async (text) => (await live.request(ask("find", { text }))).json();
  source.show = async ({ id }) => {
    const fail = (error) => live.tell(live.reason(error), "warn");
    const page = await live.html(ask(`rows/${id}`)).catch(fail);
    if (!page || id !== view.row) return;
    const text = page.body.innerHTML;
    if (id !== shown.id) {
      detail.replaceChildren(...page.body.childNodes);
      detail.scrollTop = 0;
    } else if (text !== shown.text) {
      live.mergeChildren(detail, page.body);
    }
    shown = { id, text };
  };

  live.hooks.before = () => rows.scrollHeight - rows.scrollTop - rows.clientHeight < 30;
  live.hooks.after = async (atEnd) => {
    if (atEnd && !location.hash) rows.scrollTop = rows.scrollHeight;
    const stays = location.hash || detail.querySelector("form:hover, form:focus-within");
    const row = byId(stays ? view.row : rows.dataset.first);
    if (row && row.id !== view.row) return choose(row);
    paint();
    await Promise.all([row && source.show(row), view.found && search()]);
  };
  rows.scrollTop = rows.scrollHeight;
}

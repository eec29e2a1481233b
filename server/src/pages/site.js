// Every page works without this. It keeps a page current, keeps a comment that is being written, shows ages, and lets
// j and k move through a list.
"use strict";

const SECONDS_WHEN_HIDDEN = 20;
const draftKey = `comment ${location.pathname}`;

function showAges() {
  const words = new Intl.RelativeTimeFormat("en");
  for (const time of document.querySelectorAll(".cards time")) {
    const minutes = Math.floor((Date.now() - Date.parse(time.dateTime)) / 60000);
    time.title ||= time.textContent;
    if (minutes < 1) time.textContent = "just now";
    else if (minutes < 120) time.textContent = words.format(-minutes, "minute");
    else if (minutes < 2880) time.textContent = words.format(-Math.floor(minutes / 60), "hour");
  }
}

function refresh() {
  showAges();
  const comment = document.getElementById("comment");
  if (comment) comment.value ||= localStorage.getItem(draftKey) ?? "";
  const count = document.querySelector("[data-count]")?.dataset.count;
  if (count) document.title = `${count > 0 ? `(${count}) ` : ""}Inbox - Stockade`;
}

// A part with a form says what it is for, since its fields differ each time.
const versionOf = (part) => part.dataset.live || part.innerHTML;

function replace(part, newer) {
  const focused = part.contains(document.activeElement) && document.activeElement;
  const opened = [...part.querySelectorAll("details[open]")].map((details) => details.id);
  part.replaceWith(newer);
  for (const details of newer.querySelectorAll("details")) details.open = opened.includes(details.id);
  const isSame = (other) => (focused.id ? other.id === focused.id : other.href === focused.href);
  if (focused) [...newer.querySelectorAll("a, textarea")].find(isSame)?.focus({ preventScroll: true });
}

// No request is held open, since a browser has only six connections for all its tabs.
async function follow(parts) {
  const versions = new Map(parts.map((part) => [part.id, versionOf(part)]));
  const seconds = Math.max(...parts.map((part) => part.dataset.every ?? 1.5));
  for (;;) {
    await new Promise((resume) => {
      document.onvisibilitychange = resume;
      setTimeout(resume, 1000 * (document.hidden ? SECONDS_WHEN_HIDDEN : seconds));
    });
    const reply = await fetch(location.href, { redirect: "manual", headers: { "Stockade-Live": "1" } }).catch(() => null);
    const text = reply?.ok ? await reply.text().catch(() => "") : "";
    // To follow that redirect would log the browser in again.
    document.getElementById("logged-out").hidden = reply?.type !== "opaqueredirect";
    document.getElementById("out-of-reach").hidden = text !== "" || reply?.type === "opaqueredirect";
    const page = new DOMParser().parseFromString(text, "text/html");
    for (const [id, version] of versions) {
      const [part, newer] = [document.getElementById(id), page.getElementById(id)];
      const isBeingCopied = !getSelection().isCollapsed && part.contains(getSelection().anchorNode);
      if (newer && versionOf(newer) !== version && !isBeingCopied) {
        versions.set(id, versionOf(newer));
        replace(part, newer);
      }
    }
    refresh();
  }
}

document.addEventListener("input", ({ target }) => target.id === "comment" && localStorage.setItem(draftKey, target.value));
document.addEventListener("submit", ({ target }) => target.action.endsWith?.("/logout") && localStorage.clear());

document.addEventListener("keydown", (event) => {
  const step = { j: 1, k: -1 }[event.key];
  if (!step || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, textarea, select")) return;
  const rows = [...document.querySelectorAll("a.main")];
  rows[Math.max(rows.indexOf(document.activeElement) + step, 0)]?.focus();
});

if (location.hash === "#decided") {
  localStorage.removeItem(draftKey);
  history.replaceState(null, "", location.pathname);
}
document.getElementById("log-in-again")?.setAttribute("href", `/login?next=${encodeURIComponent(location.pathname + location.search)}`);
const parts = [...document.querySelectorAll("[data-live]")];
if (parts.length > 0) follow(parts);
refresh();

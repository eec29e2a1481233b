// Every page works without this. It keeps the inbox current, shows ages, and lets j and k move through a list.
"use strict";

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

async function follow(live) {
  for (;;) {
    const { tag, count } = live.firstElementChild.dataset;
    document.title = `${count > 0 ? `(${count}) ` : ""}Inbox - Stockade`;
    const reply = await fetch(`/inbox?seen=${tag}`, { redirect: "manual" }).catch(() => null);
    if (reply?.type === "opaqueredirect") return location.reload();
    const text = reply?.ok ? await reply.text().catch(() => "") : "";
    const list = new DOMParser().parseFromString(text, "text/html").body.firstElementChild;
    document.querySelector("h1").textContent = list ? "Inbox" : "Inbox (the server cannot be reached)";
    if (list && list.dataset.tag !== tag) {
      const focused = document.activeElement.id;
      live.replaceChildren(list);
      document.getElementById(focused)?.focus();
    }
    showAges();
    await new Promise((resume) => setTimeout(resume, list ? 200 : 2000));
  }
}

document.addEventListener("keydown", (event) => {
  const step = { j: 1, k: -1 }[event.key];
  if (!step || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, textarea")) return;
  const rows = [...document.querySelectorAll("a.row")];
  rows[Math.max(rows.indexOf(document.activeElement) + step, 0)]?.focus();
});

showAges();
const live = document.getElementById("live");
if (live) follow(live);

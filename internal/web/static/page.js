// The server renders every page. This script keeps one fresh, searches while
// the reader types, and copies rules.
import { patch } from "./patch.js";

const live = document.getElementById("live");
const offline = document.getElementById("offline");
let paused = false;
let latest = null; // aborts the refresh under way
let updatedAt = new Date();

const selecting = () => !getSelection().isCollapsed;

function showState() {
  const state = !offline.hidden ? "Offline" : paused || selecting() ? "Paused" : "Live";
  live.textContent = live.dataset.state = state;
  live.hidden = false;
}

// What the reader asked for is shown even while refreshing is paused.
async function refresh({ asked = false } = {}) {
  latest?.abort();
  const mine = (latest = new AbortController());
  try {
    const signal = AbortSignal.any([mine.signal, AbortSignal.timeout(15000)]);
    const answer = await fetch(location.href, { signal });
    const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
    // A proxy's error or login page must not replace the last figures.
    if (!fresh.body.dataset.refreshMs) throw new Error(`HTTP ${answer.status}`);
    offline.hidden = true;
    if (asked || !(paused || selecting())) {
      document.title = fresh.title;
      patch(document.body, fresh.body);
      updatedAt = new Date();
    }
  } catch (error) {
    if (mine.signal.aborted) return;
    const time = updatedAt.toISOString().slice(11, 19);
    offline.textContent = `The guard doesn't answer (${error.message}). These figures are from ${time} UTC.`;
    offline.hidden = false;
  }
  showState();
}

async function keepFresh() {
  for (;;) {
    await new Promise((wake) => setTimeout(wake, document.body.dataset.refreshMs));
    if (!paused && !document.hidden) await refresh();
  }
}

function setParameter(name, value) {
  const url = new URL(location.href);
  if (value === null) url.searchParams.delete(name);
  else url.searchParams.set(name, value);
  history.replaceState(null, "", url);
}

async function copy(button) {
  const source = document.getElementById(button.dataset.copy);
  let copied = true;
  try {
    await navigator.clipboard.writeText(source.textContent);
  } catch {
    // Browsers offer the clipboard only over HTTPS and on localhost.
    getSelection().selectAllChildren(source);
    copied = document.execCommand("copy");
    if (copied) getSelection().removeAllRanges();
  }
  button.dataset.label ??= button.textContent;
  button.textContent = copied ? "Copied" : "Selected: copy it now";
  setTimeout(() => (button.textContent = button.dataset.label), 2000);
}

document.addEventListener("click", ({ target }) => {
  if (target.dataset?.copy) copy(target);
  if (target === live) {
    paused = !paused;
    showState();
  }
});
document.addEventListener("input", ({ target }) => {
  if (target.id === "tenant") target.form.submit();
  if (target.id === "search") {
    setParameter("search", target.value || null);
    refresh({ asked: true });
  }
});
document.addEventListener("selectionchange", showState);
document.addEventListener("visibilitychange", () => document.hidden || paused || refresh());

// The default tenant is the largest, which may change under the reader or their link.
const tenant = document.getElementById("tenant");
if (tenant && !new URLSearchParams(location.search).has("tenant")) setParameter("tenant", tenant.value);

showState();
keepFresh();

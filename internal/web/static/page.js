// The server renders every page. This script keeps one fresh, searches while
// the reader types, switches tenants, and copies rules.
import { patch } from "./patch.js";
import "./zoom.js";

const live = document.getElementById("live");
const offline = document.getElementById("offline");
let paused = false;
let latest = null; // aborts the refresh under way
let answering = false; // the reader waits for it
let updatedAt = new Date();

const selecting = () => !getSelection().isCollapsed;

// A page that refreshes is not live while no samples come, or the storage takes none.
const deliveries = { silent: "No samples", refused: "Not stored" };

function showState() {
  const fresh = deliveries[document.body.dataset.delivery] ?? "Live";
  const state = !offline.hidden ? "Offline" : paused || selecting() ? "Paused" : fresh;
  live.textContent = live.dataset.state = state;
  live.hidden = false;
}

// The picker and the address name the tenant whose figures are shown, whatever the browser
// has restored. Without a name in the address it would be the largest, which may change.
function showTenant() {
  const { tenant } = document.body.dataset;
  if (tenant === undefined) return;
  const picker = document.getElementById("tenant");
  if (picker && picker.value !== tenant) picker.value = tenant;
  if (!new URLSearchParams(location.search).has("tenant")) setParameter("tenant", tenant);
}

// The page stays, and so do the focus and whatever was typed. A finding is only one tenant's.
function switchTenant(picker) {
  const url = new URL(location.href);
  const next = url.searchParams.has("id") ? new URL(picker.form.action) : url;
  next.searchParams.set("tenant", picker.value);
  refresh({ asked: true, next });
}

// What the reader asked for is shown even while refreshing is paused. The address becomes
// next only together with the page.
async function refresh({ asked = false, next = null } = {}) {
  if (answering && !asked) return;
  answering = asked;
  latest?.abort();
  const mine = (latest = new AbortController());
  try {
    const signal = AbortSignal.any([mine.signal, AbortSignal.timeout(15000)]);
    const answer = await fetch(next ?? location.href, { signal });
    const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
    // A proxy's error or login page must not replace the last figures.
    if (!fresh.body.dataset.refreshMs) throw new Error(`HTTP ${answer.status}`);
    offline.hidden = true;
    if (asked || !(paused || selecting())) {
      if (next) history.pushState(null, "", next);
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
  answering = false;
  showTenant();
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
  if (target.id === "tenant") switchTenant(target);
  if (target.id === "search") {
    setParameter("search", target.value || null);
    refresh({ asked: true });
  }
});
document.addEventListener("selectionchange", showState);
document.addEventListener("visibilitychange", () => document.hidden || paused || refresh());
addEventListener("popstate", () => {
  const search = document.getElementById("search");
  if (search) search.value = new URLSearchParams(location.search).get("search") ?? "";
  refresh({ asked: true });
});
addEventListener("pageshow", ({ persisted }) => (persisted ? refresh({ asked: true }) : showTenant()));

showTenant();
showState();
keepFresh();

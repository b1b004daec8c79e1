// Routing, the refresh loop, and what the buttons do.

import { get, keepToken, post, Refusal } from "./api.js";
import { coverageView } from "./coverage.js";
import { h, patch } from "./dom.js";
import { incidentView } from "./incident.js";
import { incidentsView } from "./incidents.js";
import { address, age, verdictBox } from "./parts.js";
import { riskView } from "./risk.js";
import { capital, setClock } from "./words.js";

const REFRESH_MS = 3000;
/** A slow answer stretches the pause to this many times its own length, so that open pages cost gapwatch little. */
const PAUSE_FACTOR = 10;
const PAUSE_MAX_MS = 30_000;
const TABS = { "/": "Incidents", "/risk": "At risk", "/coverage": "Coverage" };

/** @param {string} id */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const tokenDialog = /** @type {HTMLDialogElement} */ (element("token"));

const state = {
  /** Only the newest refresh may draw. */
  turn: 0,
  timer: 0,
  /** @type {Status | null} */
  status: null,
  /** The address whose data is on the screen. */
  drawn: /** @type {string | null} */ (null),
  /** Why the last refresh failed. */
  outage: "",
  /** Why the last action failed. */
  complaint: "",
  /** What to try again once there is a token. */
  afterToken: refresh,
  /** The next change of address keeps the scroll position. */
  stay: false,
};

/** @returns {Route} */
function currentRoute() {
  const [, path, query] = /^#?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  return { path: path || "/", query: new URLSearchParams(query) };
}

/** @type {(route: Route, status: Status) => Promise<View>} */
function load(route, status) {
  const [, id] = /^\/incidents\/(.+)$/.exec(route.path) ?? [];
  if (id) return incidentView(id, status);
  if (route.path === "/risk") return riskView(route);
  if (route.path === "/coverage") return coverageView(route, status);
  if (route.path === "/") return incidentsView(route, status);
  throw new Refusal(404, "this page has no such address");
}

async function refresh() {
  clearTimeout(state.timer);
  const [turn, began, route, hash] = [++state.turn, Date.now(), currentRoute(), location.hash];
  try {
    /** @type {Status} */
    const status = await get("status");
    const view = await load(route, status);
    if (turn !== state.turn) return;
    setClock(status.now);
    Object.assign(state, { status, drawn: hash, outage: "" });
    show(route, view);
  } catch (error) {
    if (turn !== state.turn) return;
    fail(route, hash, error);
  }
  drawFrame(route);
  const pause = Math.min(PAUSE_MAX_MS, Math.max(REFRESH_MS, PAUSE_FACTOR * (Date.now() - began)));
  state.timer = setTimeout(refresh, document.hidden ? PAUSE_MAX_MS : pause);
}

/** @type {(route: Route, view: View) => void} */
function show(route, { title, content }) {
  document.title = `${title} · gapwatch`;
  patch(element("view"), h("div", { "data-key": route.path.split("/")[1] }, content));
}

/** @type {(route: Route, hash: string, error: unknown) => void} */
function fail(route, hash, error) {
  const refused = error instanceof Refusal && error.status < 500;
  if (refused && error.status === 401) askForToken(error, refresh);
  state.outage = refused ? "" : explain(error);
  if (!refused && state.drawn === hash) return;
  const title = refused && error.status === 404 ? "Not found" : "Nothing to show";
  state.drawn = null;
  show(route, {
    title,
    content: verdictBox("notice", title, explain(error), " ", h("a", { href: "#/" }, "All incidents")),
  });
}

/** @param {unknown} error */
const explain = (error) => (error instanceof Refusal ? `${capital(error.message)}.` : "gapwatch does not answer.");

/** @param {Route} route */
function drawFrame(route) {
  const { status, outage, complaint, drawn } = state;
  const current = route.path in TABS ? route.path : "/";
  const tabs = Object.entries(TABS).map(([path, text]) =>
    h("a", { href: `#${path}`, "aria-current": path === current && "page" }, text),
  );
  patch(element("top"), [
    h("a.brand", { href: "#/" }, h("img", { src: "page/icon.svg", alt: "" }), "gapwatch"),
    h("nav", {}, tabs),
    h(`span.pulse.${outage ? "loss" : "fine"}`, {}, outage ? "not live" : "live"),
  ]);
  element("view").classList.toggle("stale", outage !== "");
  /** @type {(tone: string, text: Child) => Child} */
  const notice = (tone, text) => text && h(`p.notice-bar.${tone}`, {}, text);
  patch(element("notices"), [
    notice("loss", complaint),
    notice("loss", outage && [outage, status && drawn !== null && [" What follows is from ", age(status.now), "."]]),
    status && warnings(status).map((text) => notice("suspect", text)),
  ]);
}

/** @param {Status} status */
function warnings(status) {
  return [
    !status.switches.tracking && "Tracking is off. Traffic passes, and no loss is found.",
    status.switches.hand_back && "Hand-back is on. Clients are being sent to the brokers, out of gapwatch's sight.",
    !status.ledger_up && "The ledger does not answer. Traffic passes, and may not be observed.",
    !status.store_writable && "The store cannot be written. Check the disk: new findings are only in memory.",
    status.shared_store_up === false && "PostgreSQL is unreachable. Other replicas' news does not show here.",
    !status.ready && "gapwatch is starting or draining.",
  ];
}

/** @type {(refusal: Refusal, retry: () => Promise<void>) => void} */
function askForToken(refusal, retry) {
  if (tokenDialog.open) return;
  state.afterToken = retry;
  element("token-reason").textContent = refusal.message.includes("wrong")
    ? "That token is wrong."
    : "This needs the admin token.";
  tokenDialog.showModal();
}

/** @type {(paths: string[], body?: object) => Promise<void>} */
async function change(paths, body) {
  state.complaint = "";
  try {
    for (const path of paths) await post(path, body);
  } catch (error) {
    if (error instanceof Refusal && error.status === 401) askForToken(error, () => change(paths, body));
    else state.complaint = `That did not work. ${explain(error)}`;
  }
  await refresh();
}

/** @param {HTMLElement} button */
async function copy(button) {
  const text = button.dataset.text ?? "";
  try {
    await navigator.clipboard.writeText(text);
    button.textContent = "Copied";
  } catch {
    // Browsers keep the clipboard from plain HTTP off loopback.
    prompt("Copy this:", text);
  }
}

/** @type {Record<string, (target: HTMLElement, form: FormData) => void>} */
const ACTIONS = {
  acknowledge: ({ dataset }, form) =>
    change([`incidents/${dataset.id}/acknowledge`], { note: form.get("note"), seen: dataset.seen }),
  reopen: ({ dataset }) => change([`incidents/${dataset.id}/reopen`]),
  release: ({ dataset }) => {
    const paths = (dataset.ids ?? "").split(" ").map((id) => `holds/${id}/release`);
    if (confirm("Let this consumer skip what it has missed? A release cannot be taken back.")) change(paths);
  },
  copy,
  stay: () => Object.assign(state, { stay: true }),
  token: (_, form) => {
    keepToken(String(form.get("token")).trim());
    tokenDialog.querySelector("form")?.reset();
    tokenDialog.close();
    state.afterToken();
  },
  "cancel-token": () => tokenDialog.close(),
};

document.addEventListener("click", ({ target }) => {
  const source = target instanceof Element && target.closest(":not(form)[data-action]");
  if (source instanceof HTMLElement) ACTIONS[source.dataset.action ?? ""]?.(source, new FormData());
});

document.addEventListener("submit", (event) => {
  event.preventDefault();
  const form = /** @type {HTMLFormElement} */ (event.target);
  ACTIONS[form.dataset.action ?? ""]?.(form, new FormData(form));
});

document.addEventListener("input", (event) => {
  const field = /** @type {HTMLInputElement} */ (event.target);
  if (!field.hasAttribute("data-filter")) return;
  history.replaceState(null, "", address(currentRoute(), { [field.name]: field.value }));
  // Waits for the typing to pause.
  clearTimeout(state.timer);
  state.turn++;
  state.timer = setTimeout(refresh, 200);
});

window.addEventListener("hashchange", () => {
  if (!state.stay) scrollTo(0, 0);
  Object.assign(state, { stay: false, complaint: "" });
  refresh();
});

document.addEventListener("visibilitychange", () => document.hidden || refresh());

refresh();

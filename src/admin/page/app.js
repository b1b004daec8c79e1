// Routing, the refresh loop, and what the buttons do.

import { get, keepToken, post, Refusal } from "./api.js";
import { coverageView } from "./coverage.js";
import { h, patch } from "./dom.js";
import { keepDraft } from "./drafts.js";
import { drawFrame, element } from "./frame.js";
import { incidentView } from "./incident.js";
import { incidentsView } from "./incidents.js";
import { address, verdictBox } from "./parts.js";
import { riskView } from "./risk.js";
import { traceView } from "./trace.js";
import { capital, setClock, visible } from "./words.js";

const REFRESH_MS = 3000;
/** A slow answer stretches the pause to this many times its own length, so that open pages cost gapwatch little. */
const PAUSE_FACTOR = 10;
const PAUSE_MAX_MS = 30_000;
/** With the pause between two pulses, a hung gapwatch is "not live" within 8 s, however slow the view is. */
const PULSE_TIMEOUT_MS = 5000;

const tokenDialog = /** @type {HTMLDialogElement} */ (element("token"));

const state = {
  /** Only the newest refresh may draw. */
  turn: 0,
  timer: 0,
  pulseTimer: 0,
  /** @type {Status | null} */
  status: null,
  /** The address whose data is on the screen, and since when. */
  drawn: /** @type {string | null} */ (null),
  drawnAt: /** @type {string | null} */ (null),
  /** Why the status, or else the view, could not be had. */
  silence: "",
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
  if (id) return incidentView(id, route, status);
  if (route.path === "/risk") return riskView(route, status);
  if (route.path === "/coverage") return coverageView(route, status);
  if (route.path === "/trace") return traceView(route);
  if (route.path === "/") return incidentsView(route, status);
  throw new Refusal(404, "this page has no such address");
}

const frame = () => drawFrame(currentRoute(), { ...state, outage: state.silence || state.outage });

/** Asks for the status, and goes on asking while a view takes its time. */
async function pulse() {
  clearTimeout(state.pulseTimer);
  try {
    /** @type {Status} */
    const status = await get("status", {}, PULSE_TIMEOUT_MS);
    setClock(status.now);
    Object.assign(state, { status, silence: "" });
    return status;
  } catch (error) {
    state.silence = isRefusal(error) ? "" : explain(error);
    throw error;
  } finally {
    frame();
    clearTimeout(state.pulseTimer);
    state.pulseTimer = setTimeout(() => pulse().catch(() => {}), document.hidden ? PAUSE_MAX_MS : REFRESH_MS);
  }
}

async function refresh() {
  clearTimeout(state.timer);
  const [turn, route, hash] = [++state.turn, currentRoute(), location.hash];
  let took = 0;
  try {
    const status = await pulse();
    const began = Date.now();
    const view = await load(route, status);
    took = Date.now() - began;
    if (turn !== state.turn) return;
    Object.assign(state, { drawn: hash, drawnAt: status.now, outage: "" });
    show(route, view);
  } catch (error) {
    if (turn !== state.turn) return;
    fail(route, hash, error);
  }
  frame();
  const pause = Math.min(PAUSE_MAX_MS, Math.max(REFRESH_MS, PAUSE_FACTOR * took));
  state.timer = setTimeout(refresh, document.hidden ? PAUSE_MAX_MS : pause);
}

/** @type {(route: Route, view: View) => void} */
function show(route, { title, content }) {
  document.title = `${title} · gapwatch`;
  patch(element("view"), h("div", { "data-key": route.path.split("/")[1] }, content));
}

/** @type {(route: Route, hash: string, error: unknown) => void} */
function fail(route, hash, error) {
  const refused = isRefusal(error);
  if (refused && error.status === 401) askForToken(error, refresh);
  state.outage = refused ? "" : explain(error);
  if (!refused && state.drawn === hash) return;
  const title = refused && error.status === 404 ? "Not found" : "Nothing to show";
  Object.assign(state, { drawn: null, drawnAt: null });
  show(route, {
    title,
    content: verdictBox("notice", title, explain(error), " ", h("a", { href: "#/" }, "All incidents")),
  });
}

/** @type {(error: unknown) => error is Refusal} */
const isRefusal = (error) => error instanceof Refusal && error.status < 500;

/** @param {unknown} error */
const explain = (error) =>
  error instanceof Refusal ? `${capital(visible(error.message))}.` : "gapwatch does not answer.";

/** @type {(refusal: Refusal, retry: () => Promise<void>) => void} */
function askForToken(refusal, retry) {
  if (tokenDialog.open) return;
  state.afterToken = retry;
  element("token-reason").textContent = refusal.message.includes("wrong")
    ? "That token is wrong."
    : "This needs the admin token.";
  tokenDialog.showModal();
}

/** @type {(work: () => Promise<void>) => Promise<void>} */
async function change(work) {
  state.complaint = "";
  try {
    await work();
  } catch (error) {
    if (error instanceof Refusal && error.status === 401) askForToken(error, () => change(work));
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

/**
 * Acknowledges, reopens or adds a note: the button that was pressed has the path, and what its sender had seen.
 * @type {(form: HTMLElement, fields: FormData, button: HTMLElement | null) => void}
 */
function annotate(form, fields, button) {
  const { path = "", body = "{}" } = button?.dataset ?? {};
  const by = String(fields.get("by")).trim() || undefined;
  change(async () => {
    await post(path, { ...JSON.parse(body), note: fields.get("note"), by });
    const note = /** @type {HTMLTextAreaElement} */ (form.querySelector("textarea"));
    keepDraft(note.dataset.draft ?? "", (note.value = ""));
  });
}

/** @type {Record<string, (target: HTMLElement, fields: FormData, button: HTMLElement | null) => void>} */
const ACTIONS = {
  annotate,
  release: ({ dataset: { ids = "", question } }) => {
    if (!confirm(question)) return;
    change(async () => {
      for (const id of ids.split(" ")) await post(`holds/${id}/release`);
    });
  },
  trace: (_, fields) => {
    const asked = Object.fromEntries([...fields].map(([key, value]) => [key, String(value).trim()]));
    location.hash = address({ path: "/trace", query: new URLSearchParams() }, asked);
  },
  copy,
  stay: () => Object.assign(state, { stay: true }),
  token: (_, fields) => {
    keepToken(String(fields.get("token")).trim());
    tokenDialog.querySelector("form")?.reset();
    tokenDialog.close();
    state.afterToken();
  },
  "cancel-token": () => tokenDialog.close(),
};

document.addEventListener("click", ({ target }) => {
  const source = target instanceof Element && target.closest(":not(form)[data-action]");
  if (source instanceof HTMLElement) ACTIONS[source.dataset.action ?? ""]?.(source, new FormData(), null);
});

document.addEventListener("submit", (event) => {
  event.preventDefault();
  const form = /** @type {HTMLFormElement} */ (event.target);
  ACTIONS[form.dataset.action ?? ""]?.(form, new FormData(form), event.submitter);
});

document.addEventListener("input", (event) => {
  const field = /** @type {HTMLInputElement} */ (event.target);
  if (field.dataset.draft) keepDraft(field.dataset.draft, field.value);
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

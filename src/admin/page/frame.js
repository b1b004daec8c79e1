// What every screen has: the tabs, whether gapwatch answers, and the banner.

import { h, patch } from "./dom.js";
import { age } from "./parts.js";
import { visible } from "./words.js";

const TABS = { "/": "Incidents", "/risk": "At risk", "/coverage": "Coverage", "/trace": "Trace" };

/** @param {string} id */
export const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * @param {Route} route
 * @param {{ status: Status | null, outage: string, complaint: string, drawnAt: string | null }} state
 */
export function drawFrame(route, { status, outage, complaint, drawnAt }) {
  const current = route.path in TABS ? route.path : "/";
  const tabs = Object.entries(TABS).map(([path, text]) =>
    h("a", { href: `#${path}`, "aria-current": path === current && "page" }, text),
  );
  const warnings = status?.warnings ?? [];
  const isLive = status !== null && outage === "";
  const tone = isLive ? (warnings.length > 0 ? "suspect" : "fine") : "loss";
  patch(element("top"), [
    h("a.brand", { href: "#/" }, h("img", { src: "page/icon.svg", alt: "" }), "gapwatch"),
    h("nav", {}, tabs),
    h(`span.pulse.${tone}`, {}, isLive ? "live" : "not live"),
  ]);
  element("view").classList.toggle("stale", !isLive);
  element("view").classList.toggle(
    "blind",
    warnings.some((warning) => warning.blinds),
  );
  /** @type {(tone: string, text: Child) => Child} */
  const notice = (tone, text) => text && h(`p.notice-bar.${tone}`, {}, text);
  patch(element("notices"), [
    notice("loss", visible(complaint)),
    notice("loss", outage && [outage, drawnAt && [" What follows is from ", age(drawnAt), "."]]),
    warnings.map(({ text }) => notice("suspect", visible(text))),
  ]);
}

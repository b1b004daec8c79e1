// Pieces that several views share.

import { h } from "./dom.js";
import { ago, utc, visible } from "./words.js";

/** The filters that the API applies, by their names in the address. */
const EXACT = { topic: "topic", group: "group", client_id: "client" };

/** @type {[string, string][]} */
export const PERIODS = [
  ["", "Any time"],
  ["1h", "Last hour"],
  ["24h", "Last 24 hours"],
  ["7d", "Last 7 days"],
  ["30d", "Last 30 days"],
];

/** @param {string} text something that a client chose */
export const name = (text) => h("bdi.name", {}, visible(text));

/** @type {(tone: string, text: string) => HTMLElement} */
export const badge = (tone, text) => h(`span.badge.${tone}`, {}, text);

/** @param {string} time */
export const age = (time) => h("time", { datetime: time, title: utc(time) }, ago(time));

/** @param {string} time */
export const moment = (time) => h("time", { datetime: time, title: new Date(time).toString() }, utc(time));

/** @type {(title: string, ...children: Child[]) => HTMLElement} */
export const section = (title, ...children) => h("section.card", {}, h("h2", {}, title), children);

/** @type {(tone: string, headline: string, ...children: Child[]) => HTMLElement} */
export const verdictBox = (tone, headline, ...children) =>
  h(`section.headline.${tone}`, {}, h("h1", {}, headline), h("p", {}, children));

/** @param {Partial<Who>} consumer */
export const consumerKey = ({ group, client_id, client_host }) => JSON.stringify(group || [client_id, client_host]);

/** @param {Partial<Who>} consumer */
export function who({ group, client_id: client, client_host: host }) {
  if (group) return h("span", {}, h("span.quiet", {}, "group "), name(group));
  const place = host && h("span.quiet", {}, " on ", name(host));
  return h("span", {}, h("span.quiet", {}, "client "), client ? name(client) : "with no id", place);
}

/** @type {(items: Child[], most: number) => Child} */
export function some(items, most) {
  const shown = items.slice(0, most).map((item, index) => [index > 0 && ", ", item]);
  return [shown, items.length > most && ` and ${items.length - most} more`];
}

/** @type {(route: Route, changes: Record<string, string | null>) => string} */
export function address(route, changes) {
  const query = new URLSearchParams(route.query);
  for (const [key, value] of Object.entries(changes)) {
    if (value) query.set(key, value);
    else query.delete(key);
  }
  return `#${route.path}${query.size ? `?${query}` : ""}`;
}

/** @type {(route: Route, ...keys: string[]) => Record<string, string>} */
export const pick = (route, ...keys) =>
  Object.fromEntries([...route.query].filter(([key, value]) => value && keys.includes(key)));

/** @type {(route: Route, ...texts: (string | undefined)[]) => boolean} */
export function matches(route, ...texts) {
  const words = (route.query.get("q") ?? "").toLowerCase().split(/\s+/);
  return words.every((word) => texts.some((text) => text?.toLowerCase().includes(word)));
}

/** @type {(route: Route, key: string, label: string, options: [string, string][]) => HTMLElement} */
export function select(route, key, label, options) {
  const chosen = route.query.get(key) ?? "";
  const all = options.some(([value]) => value === chosen) ? options : [...options, [chosen, chosen]];
  const choices = all.map(([value, text]) => h("option", { value, selected: value === chosen }, text));
  return h("select", { name: key, "aria-label": label, "data-filter": true }, choices);
}

/** @type {(route: Route, ...selects: HTMLElement[]) => HTMLElement} */
export function filters(route, ...selects) {
  const label = "Search topics, groups and clients";
  const value = route.query.get("q") ?? "";
  const search = { type: "search", name: "q", value, placeholder: label, "aria-label": label, "data-filter": true };
  const chips = Object.entries({ ...EXACT, until: "before" }).map(([key, word]) => {
    const exact = route.query.get(key);
    const link = { href: address(route, { [key]: null }), title: "Remove this filter" };
    return exact && h("a.chip", link, `${word} `, name(exact), " ×");
  });
  return h("div.filters", { "data-key": "filters" }, h("input", search), selects, chips);
}

/**
 * A search reads only the rows that came. Where there are more, this offers to ask gapwatch for a whole name.
 * @param {Route} route
 */
export function exactSearch(route) {
  const text = route.query.get("q")?.trim();
  if (!text) return null;
  const links = Object.entries(EXACT).map(([key, word]) =>
    h("a", { href: address(route, { q: null, [key]: text }) }, word),
  );
  return [" Look through all of them for ", name(text), " as a whole name: ", some(links, links.length), "."];
}

/**
 * On a phone each row becomes a card, with the headings beside its cells.
 * @param {string[]} headings
 * @param {{ cells: Child[], current?: boolean }[]} rows
 */
export function table(headings, rows) {
  const head = headings.map((heading) => h("th", { scope: "col" }, heading));
  const body = rows.map(({ cells, current }) => {
    const labelled = cells.map((cell, index) => h("td", { "data-label": headings[index] }, h("div", {}, cell)));
    return h("tr", { "aria-current": current && "true" }, labelled);
  });
  return h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body));
}

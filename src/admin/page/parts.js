// Pieces that several views share.

import { h } from "./dom.js";
import { ago, utc, visible } from "./words.js";

/** The filters that every screen takes, by their names in the address and in the API. */
const SCOPE = { topic: "topic", consumer: "consumer", owner: "owner", group: "group", client_id: "client" };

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

/** @param {Partial<Who>} one */
export function who({ consumer = "", group, client_id: client, client_host: host }) {
  if (group && consumer === group) return h("span", {}, h("span.quiet", {}, "group "), name(group));
  if (consumer !== `${client}@${host}`) return h("span", {}, name(consumer));
  const place = host && h("span.quiet", {}, " on ", name(host));
  return h("span", {}, h("span.quiet", {}, "client "), client ? name(client) : "with no id", place);
}

/** @param {Partial<Who>} one */
export const owned = (one) => [who(one), one.owner && [" ", h("span.owner", { title: "Its owner" }, name(one.owner))]];

/** @param {string} text */
export function command(text) {
  // So that no line breaks at the hyphens of a flag.
  const words = text.split(/(\s+)/).map((piece) => (piece.trim() ? h("span", {}, piece) : piece));
  return h("div.command", {}, h("pre", {}, words), copyButton(text, "Copy"));
}

/** @type {(text: string, label: string) => HTMLElement} */
export const copyButton = (text, label) =>
  h("button", { type: "button", "data-action": "copy", "data-text": text }, label);

/** @type {(id: string, consumer?: string) => string} */
export const incidentAddress = (id, consumer) =>
  `#/incidents/${encodeURIComponent(id)}${consumer === undefined ? "" : `?${new URLSearchParams({ consumer })}`}`;

/**
 * In place of a calm headline, while no loss could be found.
 * @param {Status} status
 */
export function notObserved({ warnings }) {
  if (!warnings.some((warning) => warning.blinds)) return null;
  return verdictBox("suspect", "Not observed", "A loss now might not show here. The banner says why.");
}

/** @type {(items: Child[], most: number) => Child} */
export function some(items, most) {
  const shown = items.slice(0, most).map((item, index) => [index > 0 && ", ", item]);
  return [shown, items.length > most && ` and ${items.length - most} more`];
}

/** @type {(route: Route, changes: Record<string, string | null>) => string} */
export function address(route, changes) {
  const query = new URLSearchParams(route.query);
  // A cursor belongs to the list that gave it.
  query.delete("cursor");
  for (const [key, value] of Object.entries(changes)) {
    if (value) query.set(key, value);
    else query.delete(key);
  }
  return `#${route.path}${query.size ? `?${query}` : ""}`;
}

/** @type {(route: Route, ...keys: string[]) => Record<string, string>} */
export const pick = (route, ...keys) =>
  Object.fromEntries([...route.query].filter(([key, value]) => value && keys.includes(key)));

/**
 * An alert on series that were collapsed links to the name "(other)", which stands for any.
 * @param {Route} route
 */
export const scope = (route) =>
  Object.fromEntries(Object.entries(pick(route, ...Object.keys(SCOPE))).filter(([, value]) => value !== "(other)"));

/** @type {(route: Route, key: string, label: string, options: [string, string][]) => HTMLElement} */
export function select(route, key, label, options) {
  const chosen = route.query.get(key) ?? "";
  const all = options.some(([value]) => value === chosen) ? options : [...options, [chosen, chosen]];
  const choices = all.map(([value, text]) => h("option", { value, selected: value === chosen }, text));
  return h("select", { name: key, "aria-label": label, "data-filter": true }, choices);
}

/** @type {(route: Route, label: string, ...selects: HTMLElement[]) => HTMLElement} */
export function filters(route, label, ...selects) {
  const value = route.query.get("q") ?? "";
  const search = { type: "search", name: "q", value, placeholder: label, "aria-label": label, "data-filter": true };
  const chips = Object.entries({ ...SCOPE, until: "before" }).map(([key, word]) => {
    const exact = route.query.get(key);
    const link = { href: address(route, { [key]: null }), title: "Remove this filter" };
    return exact && h("a.chip", link, `${word} `, name(exact), " ×");
  });
  return h("div.filters", { "data-key": "filters" }, h("input", search), selects, chips);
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

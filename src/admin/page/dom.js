// Builds and updates the DOM. Nothing is ever parsed as HTML, so whatever a client calls itself stays text.

/**
 * @param {string} tag with its classes, as in `span.badge.loss`
 * @param {Record<string, string | boolean | undefined>} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const [name = "div", ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (value !== undefined && value !== false) set(element, key, value === true ? "" : value);
  }
  for (const node of flatten(children)) element.append(node);
  return element;
}

/**
 * Makes `parent` show `content`, touching only what differs, so that a refresh keeps the focus, the selection and a
 * half-written note. An element whose `data-key` differs is replaced whole.
 * @param {Element} parent
 * @param {Child} content
 */
export function patch(parent, content) {
  const nodes = flatten([content]);
  nodes.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(node);
    else if (old instanceof Text && node instanceof Text) {
      if (old.data !== node.data) old.data = node.data;
    } else if (old instanceof HTMLElement && node instanceof HTMLElement && alike(old, node)) update(old, node);
    else old.replaceWith(node);
  });
  while (parent.childNodes.length > nodes.length) parent.lastChild?.remove();
}

/** @type {(old: HTMLElement, next: HTMLElement) => boolean} */
const alike = (old, next) => old.tagName === next.tagName && old.dataset.key === next.dataset.key;

/** @type {(old: HTMLElement, next: HTMLElement) => void} */
function update(old, next) {
  for (const name of old.getAttributeNames()) {
    if (!next.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (old.getAttribute(name) !== value) set(old, name, value);
  }
  const follows = (old instanceof HTMLInputElement || old instanceof HTMLSelectElement) && "filter" in old.dataset;
  const value = follows ? /** @type {typeof old} */ (next).value : "";
  patch(old, [...next.childNodes]);
  if (follows && old !== document.activeElement) old.value = value;
}

/** @type {(element: HTMLElement, name: string, value: string) => void} */
function set(element, name, value) {
  // The content security policy forbids the attribute and allows the property.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

/**
 * An absent child leaves an empty text, so that its siblings keep their places when it appears.
 * @type {(children: Child[]) => Node[]}
 */
function flatten(children) {
  return children.flatMap((child) => {
    if (Array.isArray(child)) return flatten(child);
    return child instanceof Node ? child : new Text(child || "");
  });
}

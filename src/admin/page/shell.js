// Commands to paste. Whatever a name holds, it stays one word.

/** @param {string} text */
function word(text) {
  if (/^[\w@%+=:,./-]+$/.test(text)) return text;
  if (!/\p{Cc}/u.test(text)) return `'${text.replaceAll("'", `'\\''`)}'`;
  // A terminal acts on a pasted control character, even between quotes.
  const octal = (/** @type {string} */ found) =>
    Array.from(new TextEncoder().encode(found), (byte) => `\\${byte.toString(8).padStart(3, "0")}`).join("");
  return `$'${text.replace(/[\p{Cc}\\']/gu, octal)}'`;
}

/**
 * A value that begins with a dash would pass for the next flag.
 * @param {string} start
 * @param {Record<string, string | number | false | undefined>} flags
 */
export function line(start, flags) {
  const given = Object.entries(flags).filter(([, value]) => value !== undefined && value !== false);
  const words = given.map(([flag, value]) => `--${flag}${/^-/.test(`${value}`) ? "=" : " "}${word(`${value}`)}`);
  return [start, ...words].join(" ");
}

/** The admin port as this browser reaches it. */
export function adminAddress() {
  const plain = location.protocol === "http:" && location.pathname === "/";
  return plain ? `${location.hostname}:${location.port || 80}` : new URL(".", location.href).href.slice(0, -1);
}

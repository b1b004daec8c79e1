// What has been typed and not yet sent. A note lasts as long as the tab; the writer's name outlasts it.

/** @param {string} key */
const storage = (key) => (key === "by" ? localStorage : sessionStorage);

/** @param {string} key */
export const draft = (key) => storage(key).getItem(`gapwatch-draft-${key}`) ?? "";

/** @type {(key: string, text: string) => void} */
export function keepDraft(key, text) {
  if (text) storage(key).setItem(`gapwatch-draft-${key}`, text);
  else storage(key).removeItem(`gapwatch-draft-${key}`);
}

// Small helpers that the other scripts share.

export const all = (selector, root = document) => [...root.querySelectorAll(selector)];

export function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

/** Nodes for a message, in which what stands between backticks is code. */
export function prose(text) {
  return text.split("`").map((piece, index) => (index % 2 ? element("code", { textContent: piece }) : piece));
}

/** Sets a parameter of `url`, or removes it when `value` is empty. */
export function withParameter(url, name, value) {
  const changed = new URL(url);
  if (value) changed.searchParams.set(name, value);
  else changed.searchParams.delete(name);
  return changed;
}

/** Keeps a choice in the page's address, with no new entry in the history. */
export function keepInAddress(name, value) {
  history.replaceState(history.state, "", withParameter(location.href, name, value));
}

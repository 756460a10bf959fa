// Lights up the place that an argument came from, while its mark is pointed at or has the focus.

import { all } from "./dom.js";

/** Where `value` stands in the texts of `place`. */
function rangesOf(value, place) {
  const ranges = [];
  const texts = document.createTreeWalker(place, NodeFilter.SHOW_TEXT);
  while (value && texts.nextNode()) {
    const start = texts.currentNode.data.toLowerCase().indexOf(value.toLowerCase());
    if (start < 0 || texts.currentNode.parentElement.closest(".arguments, .anchor")) continue;
    const range = new Range();
    range.setStart(texts.currentNode, start);
    range.setEnd(texts.currentNode, Math.min(start + value.length, texts.currentNode.length));
    ranges.push(range);
  }
  return ranges;
}

function light({ target, type }) {
  const mark = target.closest?.("a.origin-mark");
  if (!mark && !document.querySelector(".lit")) return;
  all(".lit").forEach((place) => place.classList.remove("lit"));
  CSS.highlights?.delete("origin");
  const place = mark && document.getElementById(mark.hash.slice(1));
  if (!place) return;
  place.classList.add("lit");
  const ranges = rangesOf(mark.dataset.value, place);
  CSS.highlights?.set("origin", new Highlight(...ranges));
  // Opening a fold under the pointer would move the mark away from it.
  if (type === "click") ranges.forEach((range) => range.startContainer.parentElement.closest("details")?.setAttribute("open", ""));
}

export function lightUpSources() {
  for (const type of ["pointerover", "focusin", "click"]) document.addEventListener(type, light);
}

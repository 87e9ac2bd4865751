// What the list and the detail both say of a queue.

import { element } from "./dom.js";
import { age, count, parseDuration, sentence } from "./format.js";
import { record, seriesOf } from "./series.js";

export const isSilent = (queue) => queue.trouble?.[0].kind === "no_answer";

export const flags = (queue) => (queue.trouble ?? []).map(({ kind, severity, text }) =>
  element("span", { class: `flag ${severity}`, "data-key": kind }, text));

// breakable lets a long name wrap between its words.
export const breakable = (name) => name.split(/(?<=[-_.])/).flatMap((word, i) => (i ? [element("wbr", {}), word] : word));

export const oldest = (queue) => (queue.backlog == null ? "?" : queue.backlog ? age(parseDuration(queue.oldest_age)) : "–");

// numberCell has its heading as a label, for narrow screens. Nothing is faint, so that something stands out.
export function numberCell(label, value, attributes = {}) {
  const text = typeof value === "string" ? value : count(value);
  return element("td", { "data-label": label, class: ["0", "0 B", "–", "?"].includes(text) ? "number faint" : "number", ...attributes }, text);
}

export function recordQueue(queue) {
  if (queue.backlog != null) record(queue.id, { at: Date.parse(queue.counted_at), backlog: queue.backlog, puts: queue.last_seq ?? 0 });
}

export const samplesOf = (queue) => seriesOf(queue.id);

// nodeTime estimates the node's clock, which need not agree with the browser's.
export const nodeTime = (feed) => Date.parse(feed.answer.now) + feed.age;

export function failureNote(feed) {
  if (!feed.failure) return "";
  return `${feed.answer ? `This is ${age(feed.age)} old. ` : ""}${sentence(feed.failure.text)}.`;
}

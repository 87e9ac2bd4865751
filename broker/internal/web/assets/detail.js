// One queue: its groups with their counts and rates, and why its dead messages died.

import { $, draw, element, small } from "./dom.js";
import { age, count, plural, rate, shellWord, size } from "./format.js";
import { graph } from "./graph.js";
import { breakable, failureNote, flags, isSilent, nodeTime, numberCell, oldest, recordQueue, samplesOf } from "./queue.js";
import { rateOf, record, seriesOf } from "./series.js";

export const detailPath = (name) => `page/queue.json?${new URLSearchParams({ name })}`;

const nanosecondsInMillisecond = 1e6;
const backlogOf = (group) => group.ready + group.in_flight + group.delayed + group.blocked;
const keyOf = (queue, group) => `${queue.id}/${group.name}`;

// The latest answer that had groups. It is shown, with its age, while the primary gives none.
let lastFull = null;

export function recordDetail(answer) {
  recordQueue(answer.queue);
  if (!answer.groups) return;
  lastFull = answer;
  // A primary that cannot tell its deaths, at feature level 1, does not tell its activity either.
  if (!answer.deaths) return;
  for (const group of answer.groups) record(keyOf(answer.queue, group), { ...group.activity, at: Date.parse(answer.now) });
}

export function showDetail(name, feed) {
  const missing = feed.failure?.status === 404;
  const queue = !missing && feed.answer?.queue;
  draw($("#detail-name"), element("span", {}, breakable(name)), queue?.stream && element("span", { class: "flag notice" }, "stream"), queue && flags(queue));
  $("#detail-body").classList.toggle("stale", feed.stale || Boolean(queue && !feed.answer.groups));
  if (!queue) {
    draw($("#detail-note"), missing ? "There is no such queue." : failureNote(feed));
    draw($("#detail-body"));
    return;
  }
  const now = nodeTime(feed);
  const full = lastFull?.queue.id === queue.id && lastFull.queue.name === name ? lastFull : null;
  const live = !feed.stale && full === feed.answer;
  draw($("#detail-note"), failureNote(feed) || (!live && silenceNote(queue, full, now)));
  draw($("#detail-body"), facts(queue, live), samplesOf(queue).length > 0 && timeline(queue, now), full && groups(full, live), full && deaths(full, now));
}

function silenceNote(queue, full, now) {
  const counted = full?.now ?? queue.counted_at;
  return `The primary of partition ${queue.partition} does not answer.${counted ? ` These counts are ${age(now - Date.parse(counted))} old.` : ""}`;
}

function facts(queue, live) {
  const all = {
    "Backlog": count(queue.backlog),
    "Oldest": oldest(queue),
    "Puts/s": rate(live ? rateOf(samplesOf(queue), "puts") : null),
    "Messages kept": count(queue.messages),
    "Retained": queue.messages == null ? "?" : count(queue.retained ?? 0),
    "Sequence numbers": queue.messages ? `${count(queue.first_seq ?? 1)} to ${count(queue.last_seq)}` : "–",
    "Size": size(queue.bytes),
    "Partition": isSilent(queue) ? `${queue.partition}` : `${queue.partition}, on ${queue.primary}`,
  };
  return element("dl", { class: "facts" },
    Object.entries(all).map(([name, value]) => element("div", {}, element("dt", { class: "faint" }, name), element("dd", {}, value))));
}

function timeline(queue, now) {
  return element("figure", {}, graph(samplesOf(queue), now),
    element("figcaption", { class: "faint" }, ["2 min ago", "backlog", "now"].map((text) => element("span", {}, text))));
}

const groupColumns = {
  "Ready": (group) => group.ready,
  "In flight": (group) => group.in_flight,
  "Delayed": (group) => group.delayed,
  "Blocked": (group) => group.blocked,
  "Dead": (group) => group.dead,
  "Oldest": (group) => (backlogOf(group) ? age(group.oldest_age / nanosecondsInMillisecond) : "–"),
  "Deliveries/s": (_, samples) => rate(rateOf(samples, "deliveries")),
  "Confirms/s": (_, samples) => rate(rateOf(samples, "confirms")),
  "Deaths/s": (_, samples) => rate(rateOf(samples, "deaths")),
};

const shownFilters = 3;

function filtersOf({ filters }) {
  const more = (filters?.length ?? 0) - shownFilters;
  return filters?.slice(0, shownFilters).join(", ").concat(more > 0 ? `, and ${count(more)} more` : "");
}

function groups({ queue, groups: all }, live) {
  const row = (group) => element("tr", { "data-key": group.name },
    element("th", { scope: "row" }, element("span", {}, breakable(group.name)), group.paused && element("span", { class: "flag notice" }, "paused"),
      small(filtersOf(group))),
    Object.entries(groupColumns).map(([label, value]) => numberCell(label, value(group, live ? seriesOf(keyOf(queue, group)) : []))));
  return element("div", { "data-key": "groups" },
    element("h3", {}, "Groups"),
    all.length === 0 && element("p", { class: "faint" }, "The queue has no group."),
    all.length < queue.group_count && element("p", { class: "faint" }, `These are the first ${count(all.length)} of ${count(queue.group_count)}. To see all: `,
      element("code", {}, `holdfast queue info ${shellWord(queue.name)}`)),
    all.length > 0 && element("table", { id: "groups" },
      element("thead", {}, element("tr", {}, element("th", { scope: "col" }, "Group"),
        Object.keys(groupColumns).map((label) => element("th", { scope: "col", class: "number" }, label)))),
      element("tbody", {}, all.map(row))));
}

function deaths({ queue, groups: all, deaths: summed }, now) {
  const dying = all.find((group) => group.dead);
  const reasons = summed?.reasons ?? [];
  if (!dying && reasons.length === 0) return null;
  const line = ({ group, reason, count: times, latest }) => element("li", { "data-key": `${group} ${reason}` },
    element("b", { class: "number" }, count(times)),
    element("div", {}, element("samp", {}, reason), small(`in ${group}`, `last ${age(now - latest / nanosecondsInMillisecond)} ago`)));
  return element("div", { "data-key": "deaths" },
    element("h3", {}, "Why messages died"),
    element("ol", { id: "reasons" }, reasons.map(line)),
    element("p", { class: "faint" }, summed ? coverage(summed, reasons) : "The primary gave no reasons, as at feature level 1. ",
      "To see the messages: ", element("code", {}, `holdfast dead list ${shellWord(queue.name)} --group ${shellWord(reasons[0]?.group ?? dying.name)}`)));
}

function coverage({ total, examined }, reasons) {
  const others = examined - reasons.reduce((sum, reason) => sum + reason.count, 0);
  return (examined < total ? `These are of the latest ${count(examined)} of ${count(total)}. ` : "") +
    (others ? `Rarer reasons account for ${plural(others, "more message")}. ` : "");
}

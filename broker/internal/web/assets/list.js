// The list of queues, with its search, order and pages. The node does the searching and sorting.

import { $, draw, element, small } from "./dom.js";
import { age, count, plural, rate, size } from "./format.js";
import { graph } from "./graph.js";
import { breakable, failureNote, flags, isSilent, nodeTime, numberCell, oldest, samplesOf } from "./queue.js";
import { rateOf } from "./series.js";
import { changeView, currentView, linkTo } from "./view.js";

const columns = [
  { title: "Queue", sort: "name" },
  { title: "Trouble", sort: "worst" },
  { title: "Backlog", sort: "backlog", numeric: true },
  { title: "Oldest", sort: "age", numeric: true },
  { title: "Puts/s", numeric: true },
  { title: "Size", sort: "size", numeric: true },
  { title: "Backlog, last 2 min" },
];

// Very many queues are counted seldom enough for the list to say when.
const noticeableAge = 10_000;
const ageOfCounts = (queue, now) => now - Date.parse(queue.counted_at);

export const listPath = ({ search, sort, only, page }) => `page/queues.json?${new URLSearchParams({ search, sort, only, page })}`;

export function listenToControls(feed) {
  $("#search").oninput = ({ target }) => changeView({ search: target.value, page: 1 });
  $("#sort").onchange = ({ target }) => changeView({ sort: target.value, page: 1 });
  $("#only").onchange = ({ target }) => changeView({ only: target.checked ? "trouble" : "", page: 1 });
  const turn = (step) => {
    const pages = feed.answer?.pages ?? 1;
    changeView({ page: Math.max(1, Math.min(pages, Math.min(pages, currentView().page) + step)) });
  };
  $("#previous").onclick = () => turn(-1);
  $("#next").onclick = () => turn(1);
}

export function showControls({ search, sort, only }) {
  if ($("#search").value !== search) $("#search").value = search;
  $("#sort").value = sort;
  $("#only").checked = only === "trouble";
}

export function showList(feed) {
  const list = feed.answer;
  draw($("#list-note"), failureNote(feed) || (list ? noteOn(list) : "Counting the queues…"));
  $("#queues").classList.toggle("stale", feed.stale);
  if (!list) return;

  const matching = list.matching === list.total ? plural(list.total, "queue") : `${count(list.matching)} of ${plural(list.total, "queue")}`;
  const answering = list.queues.find((queue) => !isSilent(queue));
  const old = answering && !feed.stale && ageOfCounts(answering, nodeTime(feed));
  draw($("#position"), old >= noticeableAge && `counted ${age(old)} ago · `, `${matching} · page ${count(list.page)} of ${count(list.pages)}`);
  // A button that was truly disabled would lose the focus.
  $("#previous").setAttribute("aria-disabled", list.page === 1);
  $("#next").setAttribute("aria-disabled", list.page === list.pages);
  draw($("#queues thead"), list.matching > 0 && element("tr", {}, columns.map(heading)));
  draw($("#queues tbody"), list.queues.map((queue) => row(queue, nodeTime(feed))));
}

function noteOn({ total, matching, uncounted }) {
  if (!total) return "There are no queues yet. Make one with: holdfast queue create NAME";
  if (!matching) return currentView().search ? "No queue matches." : "No queue is flagged.";
  return uncounted > 0 && "Queues with a ? are not counted yet, or cannot be at feature level 1, so flags may be missing.";
}

function heading({ title, sort, numeric }) {
  const order = sort === currentView().sort && (sort === "name" ? "ascending" : "descending");
  return element("th", { scope: "col", class: numeric && "number", "aria-sort": order },
    sort ? element("a", { href: linkTo({ sort, page: 1 }) }, title) : title);
}

function row(queue, now) {
  const silent = isSilent(queue);
  const samples = samplesOf(queue);
  const counted = queue.counted_at ? `counted ${age(ageOfCounts(queue, now))} ago` : "no counts";
  return element("tr", { "data-key": queue.name, class: silent && "silent" },
    element("th", { scope: "row" }, element("a", { href: linkTo({ queue: queue.name }) }, breakable(queue.name))),
    element("td", { class: "flags" }, flags(queue), silent && small(counted)),
    numberCell("Backlog", queue.backlog),
    numberCell("Oldest", oldest(queue)),
    numberCell("Puts/s", rate(silent ? null : rateOf(samples, "puts"))),
    numberCell("Size", size(queue.bytes)),
    element("td", { class: "trend" }, samples.length > 0 && graph(samples, now)));
}

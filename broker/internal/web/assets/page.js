// Connects the node's answers and the reader's choices to the parts of the page.

import { showCluster, showLegend } from "./cluster.js";
import { detailPath, recordDetail, showDetail } from "./detail.js";
import { $ } from "./dom.js";
import { Feed } from "./feed.js";
import { listenToControls, listPath, showControls, showList } from "./list.js";
import { recordQueue } from "./queue.js";
import { forgetAll, forgetOld } from "./series.js";
import { showVerdict } from "./verdict.js";
import { currentView, linkTo } from "./view.js";

let cluster = "";
let openQueue = "";

const status = new Feed((answer) => {
  // Another cluster at the same address gives its queues the same IDs.
  if (answer?.cluster && cluster && answer.cluster !== cluster) forgetAll();
  cluster = answer?.cluster || cluster;
  if (answer) showCluster(answer);
  show();
});

const list = new Feed((answer) => {
  if (answer) {
    forgetOld(Date.parse(answer.now));
    answer.queues.forEach(recordQueue);
  }
  show();
});

// Each request has the primary count the groups, which takes long for millions of messages with keys.
const detail = new Feed((answer) => {
  if (answer) recordDetail(answer);
  show();
}, { rest: 3 });

function show() {
  if (status.answer || status.failure) showVerdict(status, list);
  $("#side").classList.toggle("stale", status.stale);
  if (openQueue) showDetail(openQueue, detail);
  else showList(list);
}

function followView() {
  const view = currentView();
  const before = openQueue;
  openQueue = view.queue;
  if (openQueue !== before) detail.forget();
  list.follow(listPath(view));
  detail.follow(openQueue ? detailPath(openQueue) : null);

  $("#list").hidden = Boolean(openQueue);
  $("#detail").hidden = !openQueue;
  $("#back").href = linkTo({ queue: "" });
  showControls(view);
  show();
  if (openQueue === before) return;
  if (openQueue) {
    $("#detail").focus({ preventScroll: true });
    $("#back").scrollIntoView({ block: "nearest" });
  } else {
    ($(`#queues tr[data-key="${CSS.escape(before)}"] a`) ?? $("#list")).focus();
  }
}

function closeDetail() {
  if (!openQueue) return;
  location.hash = linkTo({ queue: "" });
  followView();
}

addEventListener("hashchange", followView);
addEventListener("keydown", (event) => {
  if (event.key === "Escape") closeDetail();
  if (event.key === "/" && event.target !== $("#search") && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    closeDetail();
    $("#search").focus();
  }
});
for (const total of $("#totals").children) {
  total.onclick = () => {
    const section = $(`#${total.dataset.goesTo}`);
    if (section.hidden) closeDetail();
    section.focus({ preventScroll: true });
    section.scrollIntoView();
  };
}

listenToControls(list);
showLegend();
status.follow("status.json");
followView();
// Ages go on growing while a request hangs.
setInterval(show, 1000);

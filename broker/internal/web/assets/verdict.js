// The top of the page: whether the cluster works, what is wrong, and the totals.

import { $, draw, element } from "./dom.js";
import { age, count, sentence } from "./format.js";

// showVerdict takes the feeds of the status and of the queues.
export function showVerdict(statusFeed, listFeed) {
  const status = statusFeed.answer;
  const { tone, word, headline, advice } = statusFeed.failure ? silence(statusFeed) : judge(status);
  $("#verdict").className = tone;
  draw($("#verdict"), word);
  document.title = `${word} · Holdfast`;

  const problems = statusFeed.failure ? [] : status.problems ?? [];
  draw($("#banners"),
    headline && banner("problems", tone, headline, advice, problems),
    !statusFeed.failure && status.not_spread && banner("zones", "notice", "Losing one zone would stop some of the cluster", "", status.not_spread));
  if (status) showTotals(status);
  if (listFeed.answer) showQueueTotal(listFeed.answer);
  $("#totals").classList.toggle("stale", statusFeed.stale);
}

function silence(feed) {
  return {
    tone: "critical",
    word: feed.failure.status ? "No status" : "This node does not answer",
    headline: feed.answer ? `Everything below is ${age(feed.age)} old` : "There is nothing to show yet",
    advice: feed.failure.status ? `${sentence(feed.failure.text)}.` : "The rest of the cluster may be well. Open another node's page to see.",
  };
}

function judge({ healthy, node, nodes, partitions, ledger_leader: leader }) {
  const stopped = partitions.filter((partition) => !partition.active).length;
  const heard = nodes.filter(({ alive }) => alive).length;
  if (healthy) return { tone: "good", word: "Healthy" };
  if (!partitions.length) return { tone: "warning", word: "Starting", headline: `${node} does not know its cluster yet` };
  if (!stopped) return { tone: "warning", word: "Degraded", headline: "Every partition is still active" };
  const all = stopped === partitions.length;
  return {
    tone: "critical",
    word: all ? "Outage" : "Partial outage",
    headline: all ? "No partition takes puts" : `${stopped} of ${partitions.length} partitions ${stopped === 1 ? "takes" : "take"} no puts`,
    advice: !leader && 2 * heard <= nodes.length &&
      `${node} hears ${heard} of ${nodes.length} nodes, itself included. Start the others. If they are running, ${node} is cut off, and their pages say more.`,
  };
}

function banner(id, tone, headline, advice, lines) {
  return element("div", { id, class: `banner ${tone}`, "data-key": id },
    element("p", {}, element("strong", {}, headline), advice),
    lines.length > 0 && element("ul", { tabindex: 0 }, lines.map((line) => element("li", { "data-key": line }, line))));
}

function showTotals({ node, cluster, nodes, partitions }) {
  draw($("#origin"), `as seen from ${node}`, cluster && element("span", {}, ` · cluster ${cluster}`));
  const up = nodes.filter(({ alive }) => alive).length;
  const active = partitions.filter((partition) => partition.active).length;
  showTotal("#node-total", up === nodes.length ? "good" : 2 * up > nodes.length ? "warning" : "critical", up, nodes.length, "nodes up");
  showTotal("#partition-total", active === partitions.length ? "good" : "critical", active, partitions.length, "partitions active");
}

function showQueueTotal({ total, troubled }) {
  const tone = ["critical", "warning", "notice"].find((severity) => troubled[severity]) ?? "good";
  showTotal("#queue-total", tone, Object.values(troubled).reduce((a, b) => a + b, 0), total, "queues in trouble");
}

function showTotal(selector, tone, part, whole, what) {
  $(selector).className = whole ? tone : "";
  draw($(selector), element("span", {}, element("b", {}, count(part)), ` of ${count(whole)} `), element("span", { class: "faint" }, what));
}

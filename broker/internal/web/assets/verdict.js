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
  draw($("#problems"), headline && banner(tone, headline, advice, problems));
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
  if (!partitions.length) return { tone: "critical", word: "Not serving", headline: `${node} has started, and is waiting for its cluster` };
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

function banner(tone, headline, advice, lines) {
  return element("div", { class: `banner ${tone}` },
    element("p", {}, element("strong", {}, headline), advice),
    lines.length > 0 && element("ul", { tabindex: 0 }, lines.map((line) => element("li", { "data-key": line }, line))));
}

function showTotals({ node, cluster, nodes, partitions, not_spread: notSpread }) {
  draw($("#origin"), `as seen from ${node}`, cluster && element("span", {}, ` · cluster ${cluster}`));
  const up = nodes.filter(({ alive }) => alive).length;
  const active = partitions.filter((partition) => partition.active).length;
  showTotal("#node-total", up === nodes.length ? "good" : 2 * up > nodes.length ? "warning" : "critical", up, nodes.length, "nodes up");
  showTotal("#partition-total", active < partitions.length ? "critical" : notSpread ? "notice" : "good", active, partitions.length,
    notSpread ? "partitions active, not spread over zones" : "partitions active");
  draw($("#zones"), notSpread && banner("notice", "Not spread over zones", "", notSpread));
}

function showQueueTotal({ total, troubled, uncounted }) {
  const tone = ["critical", "warning", "notice"].find((severity) => troubled[severity]) ?? (uncounted ? "notice" : "good");
  showTotal("#queue-total", tone, Object.values(troubled).reduce((a, b) => a + b, 0), total,
    uncounted ? `queues in trouble, ${count(uncounted)} not counted` : "queues in trouble");
}

// A total of none is left empty, which hides it.
function showTotal(selector, tone, part, whole, what) {
  $(selector).className = tone;
  draw($(selector), whole > 0 && [
    element("span", {}, element("b", {}, count(part)), ` of ${count(whole)} `),
    element("span", { class: "faint" }, what),
  ]);
}

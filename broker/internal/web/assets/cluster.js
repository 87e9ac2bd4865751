// The grid of partitions by nodes, and the transitions that this node has seen.

import { $, draw, element, small } from "./dom.js";
import { count, plural } from "./format.js";

// How a copy can look. The states are the names in logs, metrics and transitions.
const looks = {
  primary: { word: "Primary", states: ["PrimaryActive"], means: "Takes the partition's puts, and serves its consumers." },
  replica: { word: "Replica", states: ["ReplicaHealed"], means: "Keeps a copy, and could take over." },
  starting: {
    word: "Taking over", states: ["PrimaryGathering", "PrimaryCatchingUp", "PrimaryReplicating"],
    means: "Has been named primary, and is making sure that a majority has every message.",
  },
  passive: { word: "Handing over", states: ["PrimaryPassive"], means: "Takes no new puts, so that another node can take over." },
  healing: { word: "Catching up", states: ["ReplicaHealing"], means: "Is copying what it missed." },
  stalled: { word: "Takes no puts", states: [], means: "Is the primary, but cannot commit. Most often it lacks a majority." },
  waiting: { word: "Waiting", states: ["Unknown"], means: "Has no working primary to follow, or has not reported yet." },
  failed: { word: "Failed", states: ["Failed"], means: "Met an error, such as a bad disk, and will try again." },
  down: { word: "Down", states: ["Offline", "Dropped"], means: "Has stopped, or its node is down or cannot be heard." },
};

export function showLegend() {
  draw($("#states"), Object.entries(looks).flatMap(([look, { word, states, means }]) => [
    element("dt", { "data-look": look }, word),
    element("dd", {}, means, small(...states)),
  ]));
}

export function showCluster(status) {
  const { nodes, partitions } = status;
  document.body.classList.toggle("many-nodes", nodes.length > 3);
  draw($("#grid thead"), element("tr", {}, element("td", {}), nodes.map((node) => nodeHeading(node, status.ledger_leader))));
  draw($("#grid tbody"), partitions.map((partition) => partitionRow(partition, status)));
  draw($("#level"), [
    status.replicas && `${plural(status.replicas, "replica")} of each partition`,
    status.level && `Feature level ${status.level}${status.level_held_by ? `, held back because ${status.level_held_by.join(", ")}` : ""}`,
  ].filter(Boolean).join(" · "));
  draw($("#transitions"), (status.transitions ?? []).map(transitionLine));
}

function nodeHeading(node, leader) {
  const availability = !node.alive ? "down" : node.stopping ? "stopping" : node.available ? "available" : "not available";
  const tone = !node.alive ? "critical" : availability !== "available" || node.disk_full ? "warning" : "";
  return element("th", { scope: "col", "data-key": node.name }, node.name,
    element("small", { class: tone }, availability, node.disk_full && ", disk full"),
    small(node.zone && `zone ${node.zone}`, node.alive && node.name === leader && "ledger leader", node.draining && "draining"));
}

function partitionRow(partition, { nodes, replicas: wanted }) {
  const { id, lease, move, successor, replicas, needs_zones: zones } = partition;
  const copies = (replicas ?? []).length;
  return element("tr", { "data-key": id },
    element("th", { scope: "row", class: !partition.active && "critical" }, `Partition ${id}`, small(
      `lease ${lease}`, successor && `handing over to ${successor}`, move && describeMove(move),
      wanted && !move && copies !== wanted && `${copies} of ${plural(wanted, "replica")}`, zones && `needs zone ${zones.join(" and ")}`)),
    nodes.map((node) => replicaCell(partition, node)));
}

function describeMove({ from, to, step }) {
  return `${from && to ? `moving from ${from} to ${to}` : to ? `adding ${to}` : `dropping ${from}`} (${step})`;
}

function lookOf(partition, replica, node) {
  if (!node.alive) return "down";
  const look = Object.keys(looks).find((name) => looks[name].states.includes(replica.state)) ?? "waiting";
  // Green would say that all is well with the partition.
  return partition.active ? look : { primary: "stalled", replica: "waiting" }[look] ?? look;
}

// The largest lag seen since each replica fell behind: the whole of its progress bar.
const worstLag = new Map();

function replicaCell(partition, node) {
  const replica = partition.replicas?.find((r) => r.node === node.name);
  const key = `${partition.id}/${node.name}`;
  // A replica that has not reported has no lag worth showing, and under load all are a few frames behind.
  const reported = node.alive && replica && replica.state !== "Unknown";
  const following = replica?.state === "ReplicaHealed" && !replica.seat && replica.lag <= 100;
  const lag = reported && !following ? replica.lag : 0;
  if (lag) worstLag.set(key, Math.max(lag, worstLag.get(key) ?? 0));
  else worstLag.delete(key);
  if (!replica) return element("td", {});

  const look = lookOf(partition, replica, node);
  return element("td", { "data-look": look, "data-node": node.name, title: looks[look].means }, looks[look].word,
    node.alive && small(replica.seat, replica.lost && "lost data", replica.holes && `${count(replica.holes)} damaged`,
      lag && `${plural(lag, "frame")} behind`, replica.waiting),
    lag > 0 && look !== "failed" && element("progress", { max: worstLag.get(key), value: worstLag.get(key) - lag }));
}

function transitionLine({ time, partition, node, what }) {
  const when = new Date(time);
  const today = when.toDateString() === new Date().toDateString();
  const text = `${partition == null ? "" : `partition ${partition}: `}${node} ${what}`;
  return element("li", { "data-key": `${time} ${text}` },
    element("time", { class: "faint", datetime: time },
      today ? when.toLocaleTimeString([], { hourCycle: "h23" }) : when.toLocaleString([], { dateStyle: "short", timeStyle: "short", hourCycle: "h23" })),
    element("span", {}, text));
}

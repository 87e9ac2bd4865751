// Every string from the node goes in as a text node, never as markup.

const interval = 1000;
const samples = 120;
const number = new Intl.NumberFormat();
const $ = (selector) => document.querySelector(selector);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child !== "" && child != null));
  return made;
}

function note(...parts) {
  const text = parts.filter(Boolean).join(", ");
  return text && element("small", {}, text);
}

// Leaving an unchanged part alone keeps its scroll position and selected text.
function show(selector, children) {
  const parent = $(selector);
  const same = parent.children.length === children.length && children.every((child, i) => child.isEqualNode(parent.children[i]));
  if (!same) parent.replaceChildren(...children);
}

function showVerdict(kind, text) {
  Object.assign($("#verdict"), { className: kind, textContent: text });
  document.title = `${text} · Holdfast`;
  document.body.classList.toggle("stale", kind === "silent");
}

function nodeHeading(node, leader) {
  const availability = !node.alive ? "down" : node.stopping ? "stopping" : node.available ? "available" : "not available";
  return element("th", { scope: "col", className: node.alive ? "" : "down" }, node.name,
    note(availability, node.name === leader && "ledger leader", node.draining && "draining", node.disk_full && "disk full"));
}

// The largest lag seen since each replica fell behind: the whole of its progress bar.
const worstLag = new Map();

function replicaCell(partition, node) {
  const replica = partition.replicas?.find((r) => r.node === node.name);
  const key = `${partition.id}/${node.name}`;
  // A replica that has not reported has no lag worth showing.
  const lag = node.alive && replica && replica.state !== "Unknown" ? replica.lag : 0;
  if (!lag) worstLag.delete(key);
  if (!replica) return element("td");

  const state = node.alive ? replica.state : "Down";
  const cell = element("td", {}, state);
  cell.dataset.state = state;
  if (!node.alive) return cell;

  cell.append(note(replica.seat, replica.lost && "lost data", replica.holes && `${number.format(replica.holes)} damaged`,
    lag && `${number.format(lag)} ${lag === 1 ? "frame" : "frames"} behind`, replica.waiting));
  const healing = state === "ReplicaHealing" || state === "PrimaryCatchingUp";
  if (lag && state !== "Failed" && (healing || replica.seat || lag > 100 || worstLag.has(key))) {
    const worst = Math.max(lag, worstLag.get(key) ?? 0);
    worstLag.set(key, worst);
    cell.append(element("progress", { max: worst, value: worst - lag }));
  }
  return cell;
}

function partitionRow(partition, nodes) {
  const { move, successor } = partition;
  const heading = element("th", { scope: "row" }, String(partition.id), note(`lease ${partition.lease}`,
    successor && `handing over to ${successor}`, move && `move: ${move.step}`));
  return element("tr", {}, heading, ...nodes.map((node) => replicaCell(partition, node)));
}

function transitionRow({ time, partition, node, what }) {
  return element("tr", {},
    element("td", { className: "faint" }, new Date(time).toLocaleTimeString([], { hour12: false })),
    element("td", {}, partition == null ? "" : `partition ${partition}`),
    element("td", {}, node),
    element("td", {}, what));
}

function showStatus(status) {
  const nodes = status.nodes ?? [];
  showVerdict(status.healthy ? "healthy" : "degraded", status.healthy ? "Healthy" : "Degraded");
  $("#summary").textContent = `as seen from ${status.node}` + (status.cluster ? ` · cluster ${status.cluster}` : "");
  const heldBy = status.level_held_by ? `, held back because ${status.level_held_by.join(", ")}` : "";
  $("#level").textContent = status.level ? `Feature level ${status.level}${heldBy}` : "";
  show("#problems", (status.problems ?? []).map((problem) => element("li", {}, problem)));
  show("#grid thead", [element("tr", {}, element("th"), ...nodes.map((node) => nodeHeading(node, status.ledger_leader)))]);
  show("#grid tbody", (status.partitions ?? []).map((partition) => partitionRow(partition, nodes)));
  show("#transitions tbody", (status.transitions ?? []).map(transitionRow));
}

function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const step = Math.min(Math.floor(Math.log2(bytes || 1) / 10), units.length - 1);
  return `${(bytes / 1024 ** step).toFixed(step ? 1 : 0)} ${units[step]}`;
}

function graph(values) {
  const shape = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const [svg, line] = [shape("svg"), shape("polyline")];
  const peak = Math.max(1, ...values);
  svg.setAttribute("viewBox", `0 -5 ${Math.max(values.length - 1, 1)} 110`);
  svg.setAttribute("preserveAspectRatio", "none");
  svg.setAttribute("role", "img");
  svg.setAttribute("aria-label", `peak ${Math.max(0, ...values)}`);
  line.setAttribute("points", values.map((value, i) => `${i},${100 - 100 * value / peak}`).join(" "));
  svg.append(line);
  return svg;
}

// The queues are paged by name. Only those on the page keep a history.
const pageStarts = [""];
let nextStart = "";
let backlogs = new Map();

function queueRow(queue) {
  const known = queue.messages != null;
  return element("tr", {},
    element("td", {}, queue.name),
    element("td", { className: "number" }, String(queue.partition)),
    element("td", {}, queue.primary),
    element("td", { className: "number" }, known ? number.format(queue.messages) : "?"),
    element("td", { className: "number" }, known ? size(queue.bytes) : "?"),
    element("td", {}, graph(backlogs.get(queue.name))));
}

function showQueues(list) {
  const queues = list.queues ?? [];
  backlogs = new Map(queues.map(({ name, messages }) => [name, (backlogs.get(name) ?? []).concat(messages ?? []).slice(-samples)]));
  nextStart = list.next ?? "";
  $("#queue-note").textContent = list.total ? number.format(list.total) : "none yet: holdfast queue create NAME";
  $("#previous").hidden = pageStarts.length === 1;
  $("#next").hidden = !nextStart;
  show("#queues tbody", queues.map(queueRow));
}

$("#previous").onclick = () => pageStarts.length > 1 && pageStarts.pop();
$("#next").onclick = () => nextStart > pageStarts.at(-1) && pageStarts.push(nextStart);

async function poll(path, onAnswer, onSilence) {
  for (;;) {
    try {
      // A page opened as user:password@host may not fetch relative to that URL.
      const url = new URL(path(), location.origin + location.pathname);
      const response = await fetch(url, { signal: AbortSignal.timeout(5000) });
      if (!response.ok) throw new Error(await response.text());
      onAnswer(await response.json());
    } catch (error) {
      onSilence(error);
    }
    await new Promise((resolve) => setTimeout(resolve, interval));
  }
}

poll(() => "status.json", showStatus, () => showVerdict("silent", "This node does not answer"));
poll(() => `queues.json?after=${encodeURIComponent(pageStarts.at(-1))}`, showQueues,
  (error) => { $("#queue-note").textContent = `not current: ${error.message}`; });

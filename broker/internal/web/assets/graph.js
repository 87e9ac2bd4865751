// Draws a backlog over time, from zero to its peak, with the present at the right.

import { element } from "./dom.js";
import { count, roughCount } from "./format.js";
import { span } from "./series.js";

// No line is drawn across a longer gap between samples.
const maxGap = 30_000;

export function graph(samples, now) {
  const peak = Math.max(0, ...samples.map(({ backlog }) => backlog));
  const x = ({ at }) => (100 - (100 * (now - at)) / span).toFixed(1);
  const points = (run) => run.map((sample) => `${x(sample)},${(100 - (100 * sample.backlog) / (peak || 1)).toFixed(1)}`).join("L");
  const runs = unbrokenRuns(samples);
  const label = `The backlog over the last 2 minutes. Its peak was ${count(peak)}.`;
  return element("div", { class: peak ? "graph" : "graph flat", role: "img", "aria-label": label, title: label },
    element("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" },
      element("path", { class: "area", d: runs.map((run) => `M${x(run[0])},100L${points(run)}V100Z`).join("") }),
      element("path", { class: "line", d: runs.map((run) => `M${points(run)}h0`).join("") })),
    element("span", { class: "scale" }, element("span", {}, peak > 0 && roughCount(peak)), element("span", {}, "0")));
}

function unbrokenRuns(samples) {
  const runs = [];
  for (const [i, sample] of samples.entries()) {
    if (i > 0 && sample.at - samples[i - 1].at < maxGap) runs.at(-1).push(sample);
    else runs.push([sample]);
  }
  return runs;
}

// Draws a backlog over time, from zero to its peak, with the present at the right.

import { element } from "./dom.js";
import { count, roughCount } from "./format.js";
import { span } from "./series.js";

// No line is drawn across a longer gap between samples.
const maxGap = 30_000;

export function graph(samples, now) {
  const peak = Math.max(0, ...samples.map(({ backlog }) => backlog));
  const steps = samples.map(({ at, backlog }, i) => {
    const point = `${(100 - (100 * (now - at)) / span).toFixed(1)},${(100 - (100 * backlog) / (peak || 1)).toFixed(1)}`;
    return i > 0 && at - samples[i - 1].at < maxGap ? `L${point}` : `M${point}h0`;
  });
  const label = `The backlog over the last 2 minutes. Its peak was ${count(peak)}.`;
  return element("div", { class: peak ? "graph" : "graph flat", role: "img", "aria-label": label, title: label },
    element("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, element("path", { d: steps.join("") })),
    element("span", { class: "scale" }, element("span", {}, peak > 0 && roughCount(peak)), element("span", {}, "0")));
}

// Remembers the last two minutes of the counts that the page has been shown, for graphs and rates.

export const span = 120_000;
const rateSpan = 10_000;

// Each series is a list of samples in order of their time, at. One is forgotten when it has had
// no sample for a span.
const all = new Map();

// record adds a sample. The key must tell a queue from an earlier one of the same name.
export function record(key, sample) {
  const kept = seriesOf(key).filter(({ at }) => at > sample.at - span && at < sample.at);
  all.set(key, [...kept, sample]);
}

export const seriesOf = (key) => all.get(key) ?? [];

export function forgetOld(now) {
  for (const [key, samples] of all) {
    if (samples.at(-1).at < now - span) all.delete(key);
  }
}

export const forgetAll = () => all.clear();

// rateOf says by how much a field has lately grown each second, or null if that is not known yet.
export function rateOf(samples, field) {
  const last = samples.at(-1);
  const first = samples.findLast(({ at }) => at <= last.at - rateSpan) ?? samples[0];
  return first === last ? null : (Math.max(0, last[field] - first[field]) * 1000) / (last.at - first.at);
}

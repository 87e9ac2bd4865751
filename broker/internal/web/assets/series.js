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

// rateOf says by how much a counter has lately grown each second, or null if that is not known yet.
// A counter that falls has started again from zero, as it does with a new primary.
export function rateOf(samples, counter) {
  if (samples.length < 2) return null;
  const end = samples.at(-1).at;
  const recent = samples.slice(Math.max(0, samples.findLastIndex(({ at }) => at <= end - rateSpan)));
  const values = recent.map((sample) => sample[counter]);
  const growth = values.slice(1).reduce((sum, value, i) => sum + (value < values[i] ? value : value - values[i]), 0);
  return (growth * 1000) / (end - recent[0].at);
}

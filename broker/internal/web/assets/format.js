// Words numbers, sizes and lengths of time.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const rough = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = (value) => (value == null ? "?" : whole.format(value));
export const roughCount = (value) => rough.format(value);
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

export function rate(perSecond) {
  if (perSecond == null) return "–";
  return perSecond > 0 && perSecond < 10 ? perSecond.toFixed(1) : count(perSecond);
}

export function size(bytes) {
  if (bytes == null) return "?";
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const step = Math.min(Math.floor(Math.log2(bytes || 1) / 10), units.length - 1);
  return `${(bytes / 1024 ** step).toFixed(step && bytes < 100 * 1024 ** step ? 1 : 0)} ${units[step]}`;
}

const millisecondsIn = { d: 86_400_000, h: 3_600_000, m: 60_000, s: 1000, ms: 1 };

export function age(milliseconds) {
  const unit = ["d", "h", "m"].find((name) => milliseconds >= 2 * millisecondsIn[name]) ?? "s";
  return `${Math.floor(Math.max(milliseconds, 0) / millisecondsIn[unit])} ${unit === "m" ? "min" : unit}`;
}

// parseDuration reads the protocol's form, such as "1h2m3.5s", as milliseconds.
export function parseDuration(text) {
  return [...text.matchAll(/([\d.]+)(ms|h|m|s)/g)].reduce((sum, [, amount, unit]) => sum + amount * millisecondsIn[unit], 0);
}

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

// shellWord quotes a name for a command that the reader may copy. A stream's can hold a shell's own characters.
export const shellWord = (name) => (/^[\w-]+$/.test(name) ? name : `'${name.replaceAll("'", "'\\''")}'`);

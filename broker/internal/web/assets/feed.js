// Keeps one of the node's answers up to date.

const interval = 1000;
const patience = 5000;

export class Feed {
  // answer is the latest good one. failure is set if a later request failed: its status is that of
  // HTTP, or 0 if the node did not answer.
  answer = null;
  failure = null;

  #onChange;
  #rest;
  #path = null;
  #answeredAt = 0;
  #request = new AbortController();
  #timer;

  // After an answer, it waits at least rest times as long as that took.
  constructor(onChange, { rest = 0 } = {}) {
    this.#onChange = onChange;
    this.#rest = rest;
    document.addEventListener("visibilitychange", () => document.hidden || this.#ask());
  }

  // age is that of the answer, in milliseconds.
  get age() {
    return Date.now() - this.#answeredAt;
  }

  // stale is set when the answer can no longer pass for the present.
  get stale() {
    return this.answer != null && this.failure != null;
  }

  // follow asks for a path at once, and then at intervals. With null it stops.
  follow(path) {
    if (path === this.#path) return;
    this.#path = path;
    this.#ask({ atOnce: true });
  }

  forget() {
    this.answer = this.failure = null;
  }

  // With atOnce the node answers from the counts that it has, even if new ones are due.
  async #ask({ atOnce = false } = {}) {
    clearTimeout(this.#timer);
    this.#request.abort();
    if (this.#path == null) return;
    const { signal } = (this.#request = new AbortController());
    const began = performance.now();
    const { answer, failure = null } = await get(this.#path, atOnce, signal);
    if (signal.aborted) return;
    this.failure = failure;
    if (answer) [this.answer, this.#answeredAt] = [answer, Date.now()];
    this.#timer = setTimeout(() => this.#ask(), Math.max(interval, answer ? this.#rest * (performance.now() - began) : 0));
    this.#onChange(answer);
  }
}

async function get(path, atOnce, signal) {
  try {
    // A page opened as user:password@host may not fetch relative to that URL.
    const url = new URL(path, location.origin + location.pathname);
    if (atOnce) url.searchParams.set("at_once", "");
    const response = await fetch(url, { signal: AbortSignal.any([signal, AbortSignal.timeout(patience)]) });
    if (response.ok) return { answer: await response.json() };
    // A proxy's error page is not for quoting.
    const plain = response.headers.get("Content-Type")?.startsWith("text/plain");
    return { failure: { status: response.status, text: plain ? (await response.text()).trim() : `the answer was HTTP ${response.status}` } };
  } catch {
    return { failure: { status: 0, text: "this node does not answer" } };
  }
}

// Talking to the server.

const base = location.pathname;
export const link = { token: location.hash.slice(1), onReach: () => {} };

export class Refusal extends Error {}

export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));

// Every request is safe to send twice, so it is sent until a server takes it or refuses it.
export async function request(path, body, { headers = {}, signal } = {}) {
  const isFile = body instanceof Blob;
  for (let delay = 0.5; ; delay = Math.min(2 * delay, 5)) {
    const response = await fetch(base + path, {
      method: body ? "POST" : "GET",
      body: isFile ? body : body && JSON.stringify(body),
      headers: { Authorization: `Bearer ${link.token}`, ...headers },
      signal,
    }).catch(() => signal?.throwIfAborted());
    const status = response?.status ?? 503, passing = status >= 500 || status === 429;
    if (!passing || isFile) {
      link.onReach(true);
      if (response?.ok) return response;
      const message = await response?.json().then(({ error }) => error.message, () => null) ?? "that could not be sent. Try again.";
      throw Object.assign(new Refusal(status === 401 ? "This link has expired, or is not complete. Ask for a new one."
        : status === 413 ? "That is too large to send." : message[0].toUpperCase() + message.slice(1)), { status });
    }
    link.onReach(false);
    await pause(delay);
  }
}

// A long id keeps its digits. As a number it would be rounded, and a visitor would approve another than they saw.
const exactly = (_, value, { source } = {}) => (typeof value === "number" && !Number.isSafeInteger(value) && source) || value;

// Hands on each server-sent event, until the stream ends, breaks or falls silent.
export async function readEvents(lastEventId, signal, handle) {
  const response = await request("/events", null, { headers: lastEventId ? { "Last-Event-ID": lastEventId } : {}, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const silence = setTimeout(() => reader.cancel(), 120_000); // a phone that has slept is left with a dead connection
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    clearTimeout(silence);
    if (done) return;
    const frames = (rest + value).split("\n\n");
    rest = frames.pop();
    handle(frames.filter((frame) => !frame.startsWith(":")).map((frame) => {
      const fields = Object.fromEntries(frame.split("\n").map((line) => line.split(/: (.*)/s, 2)));
      return { ...fields, data: JSON.parse(fields.data, exactly) };
    }));
  }
}

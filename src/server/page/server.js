// Calls to the server that sent this page.

/** Routes lie below the page's own path, to which a proxy may have added a prefix. */
const ROOT = location.origin + location.pathname.replace(/\/?$/, "/");

class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.wantsKey = status === 401;
  }
}

async function refusalOf(response) {
  // A proxy's error page is not JSON.
  const body = await response.json().catch(() => null);
  const message = body?.error?.message ?? `The server answered with HTTP ${response.status}.`;
  return new Refusal(response.status, message);
}

/** Yields the data of each server-sent event. */
async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (unfinished + read.value).split("\n");
    unfinished = lines.pop();
    for (const line of lines) {
      if (line.startsWith("data:")) yield line.slice("data:".length).trim();
    }
  }
}

class Server {
  /** Kept nowhere else, so it is gone with the page. */
  key = "";

  async model() {
    const response = await this.#call("v1/models");
    return (await response.json()).data[0];
  }

  /** Maps the name of each `vllm:` metric, without that prefix, to its sum over all labels.
   * A share is the mean over the DP ranks. */
  async metrics(signal) {
    const text = await (await this.#call("metrics", { signal })).text();
    const sums = {};
    const counts = {};
    for (const [, name, value] of text.matchAll(/^vllm:(\w+)(?:\{.*\})? (\S+)$/gm)) {
      sums[name] = (sums[name] ?? 0) + Number(value);
      counts[name] = (counts[name] ?? 0) + 1;
    }
    for (const name in sums) if (name.endsWith("_perc")) sums[name] /= counts[name];
    return sums;
  }

  /** Yields the chunks of a reply. Throws unless the stream comes to its proper end. */
  async *chat(fields, signal) {
    const streaming = { stream: true, stream_options: { include_usage: true } };
    const body = JSON.stringify({ ...fields, ...streaming });
    const response = await this.#call("v1/chat/completions", { method: "POST", body, signal });
    for await (const data of eventsOf(response)) {
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw new Refusal(chunk.error.code, chunk.error.message);
      yield chunk;
    }
    throw new Error("the reply broke off");
  }

  async #call(route, options = {}) {
    const headers = {};
    if (options.body) headers["Content-Type"] = "application/json";
    if (this.key) headers.Authorization = `Bearer ${this.key}`;
    const response = await fetch(ROOT + route, { ...options, headers, cache: "no-store" });
    if (!response.ok) throw await refusalOf(response);
    return response;
  }
}

// Charts of the last minute. A sample is {time, metrics}, with the time in seconds.

const SHOWN_SECONDS = 60;
/** Rates and means are taken over about so long, which smooths out single steps. */
const WINDOW_SECONDS = 5;
const ACCEPTED = "spec_decode_num_accepted_tokens_total";

// A measure gives a value for the time between two samples, or NaN if there is none.

function growth(name) {
  return (before, now) => now.metrics[name] - before.metrics[name];
}

function rate(counter) {
  return (before, now) => growth(counter)(before, now) / (now.time - before.time);
}

function ratio(part, whole) {
  return (before, now) => growth(part)(before, now) / growth(whole)(before, now);
}

function mean(histogram) {
  return ratio(`${histogram}_sum`, `${histogram}_count`);
}

function tokensPerStep(before, now) {
  return 1 + ratio(ACCEPTED, "spec_decode_num_steps_total")(before, now);
}

function gauge(name) {
  return (before, now) => now.metrics[name];
}

/** `least` is the lowest value that the top of the chart may stand for. */
const CHARTS = {
  Throughput: [
    { name: "Generated", measure: rate("generation_tokens_total"), unit: inTokenRate, least: 10 },
    { name: "Prompts", measure: rate("prompt_tokens_total"), unit: inTokenRate, least: 10 },
  ],
  "Mean latency": [
    { name: "First token", measure: mean("time_to_first_token_seconds"), unit: inTime },
    { name: "Between tokens", measure: mean("inter_token_latency_seconds"), unit: inTime },
  ],
  Queue: [
    { name: "Running", measure: gauge("num_requests_running"), unit: inRequests, least: 2 },
    { name: "Waiting", measure: gauge("num_requests_waiting"), unit: inRequests, least: 2 },
  ],
  Cache: [
    { name: "KV cache in use", measure: gauge("kv_cache_usage_perc"), unit: inPercent },
    {
      name: "Prefix hits",
      measure: ratio("prompt_tokens_cached_total", "prompt_tokens_total"),
      unit: inPercent,
      least: 1,
    },
  ],
  Speculation: [
    { name: "Tokens a step", measure: tokensPerStep, unit: inTokens, least: 2 },
    {
      name: "Drafts accepted",
      measure: ratio(ACCEPTED, "spec_decode_num_draft_tokens_total"),
      unit: inPercent,
      least: 1,
    },
  ],
};

/** The next of 1, 2, 5, 10, 20 and so on. */
function roundedUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 5, 10].map((step) => step * power).find((round) => round >= value) ?? value;
}

/** Splits points at those that have no value, and leaves those out. */
function unbrokenRuns(points) {
  const runs = [[]];
  for (const point of points) {
    if (Number.isFinite(point.value)) runs.at(-1).push(point);
    else runs.push([]);
  }
  return runs.filter((run) => run.length > 0);
}

class Chart {
  element = fromTemplate("chart");
  #kind;
  #points = [];

  constructor(kind) {
    this.#kind = { least: 0.01, ...kind };
    this.#part("name").textContent = kind.name;
  }

  add(before, now) {
    const value = this.#kind.measure(before, now);
    this.#points = this.#points.filter(({ time }) => now.time - time <= SHOWN_SECONDS);
    this.#points.push({ time: now.time, value });
    const [text, unit] = Number.isFinite(value) ? this.#kind.unit(value) : ["–", ""];
    this.#part("value").textContent = text;
    this.#part("unit").textContent = unit;
    this.#draw(now.time);
  }

  #draw(end) {
    const runs = unbrokenRuns(this.#points);
    const top = roundedUp(Math.max(this.#kind.least, ...runs.flat().map(({ value }) => value)));
    const x = ({ time }) => (100 * (1 - (end - time) / SHOWN_SECONDS)).toFixed(1);
    const y = ({ value }) => (100 * (1 - value / top)).toFixed(1);
    // The empty segment at the end makes a dot of a lone point.
    const line = (run) => `M${run.map((point) => `${x(point)},${y(point)}`).join(" ")}h0`;
    const area = (run) => `${line(run)}V100H${x(run[0])}Z`;
    this.#part("line").setAttribute("d", runs.map(line).join(""));
    this.#part("area").setAttribute("d", runs.map(area).join(""));
    const [text, unit] = this.#kind.unit(top);
    // A long unit is plain from the reading beside it.
    this.#part("scale").textContent = `0–${text}${unit.length > 2 ? "" : ` ${unit}`}`;
  }

  #part(name) {
    return this.element.querySelector(`.${name}`);
  }
}

class Charts {
  #charts = [];
  #window = [];

  constructor() {
    for (const [title, kinds] of Object.entries(CHARTS)) {
      const group = fromTemplate("chart-group");
      group.querySelector("h2").textContent = title;
      const charts = kinds.map((kind) => new Chart(kind));
      group.append(...charts.map((chart) => chart.element));
      byId("charts").append(group);
      this.#charts.push(...charts);
    }
  }

  add(metrics) {
    const now = { time: performance.now() / 1000, metrics };
    // This drops samples from before a restart, whose counters are higher, and those of a gap.
    const continues = (sample) => growth("prompt_tokens_total")(sample, now) >= 0;
    const isRecent = (sample) => now.time - sample.time <= WINDOW_SECONDS;
    this.#window = [...this.#window.filter(continues).filter(isRecent), now];
    for (const chart of this.#charts) chart.add(this.#window[0], now);
  }

  addGap() {
    this.add({});
  }
}

// Each of these turns a number into a short text and its unit.

const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

function inTokenRate(rate) {
  return [SHORT.format(rate), "tokens/s"];
}

function inTokens(count) {
  return [SHORT.format(count), count === 1 ? "token" : "tokens"];
}

function inTime(seconds) {
  return seconds < 1 ? [SHORT.format(seconds * 1000), "ms"] : [SHORT.format(seconds), "s"];
}

function inRequests(count) {
  return [count.toLocaleString("en"), count === 1 ? "request" : "requests"];
}

function inPercent(share) {
  return [SHORT.format(Math.round(share * 1000) / 10), "%"];
}

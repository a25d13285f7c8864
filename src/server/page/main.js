// Starts the page, and keeps it in touch with the server.

const POLL_MILLISECONDS = 1000;
const POLL_TIMEOUT_MILLISECONDS = 10000;

const server = new Server();
const charts = new Charts();
new Chat(server, askForKey);

function askForKey() {
  byId("key-note").textContent = server.key
    ? "The server refused that key."
    : "This server needs a key. The page forgets it when you leave.";
  byId("key-form").hidden = false;
  byId("key").focus();
}

/** Returns whether the server answered. */
async function showModel() {
  try {
    const model = await server.model();
    const context = model.max_model_len.toLocaleString("en");
    byId("model").textContent = `${model.id} · ${context} tokens of context`;
    document.title = `${model.id} · Sailfin`;
    return true;
  } catch (error) {
    if (error.wantsKey) askForKey();
    return false;
  }
}

byId("key-form").addEventListener("submit", async (event) => {
  event.preventDefault();
  server.key = byId("key").value.trim();
  if (await showModel()) {
    byId("key-form").hidden = true;
    byId("message").focus();
  }
});

function showConnection(isUp) {
  const connection = byId("connection");
  const state = isUp ? "up" : "down";
  if (connection.className === state) return;
  connection.className = state;
  connection.textContent = isUp ? "Connected" : "No connection";
  // The server may be back with another model, or a proxy may keep only /metrics from us.
  showModel();
}

async function poll() {
  try {
    if (document.hidden) return charts.addGap();
    charts.add(await server.metrics(AbortSignal.timeout(POLL_TIMEOUT_MILLISECONDS)));
    showConnection(true);
  } catch {
    charts.addGap();
    showConnection(false);
  } finally {
    setTimeout(poll, POLL_MILLISECONDS);
  }
}

poll();

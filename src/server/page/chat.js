// The conversation, and the form below it.

const NEAR_END_PIXELS = 40;

class Chat {
  #server;
  #askForKey;
  #history = [];
  #attachments = new Attachments();
  /** Aborts the reply that is under way, if there is one. */
  #stopper = null;
  #awaitsFrame = false;

  constructor(server, askForKey) {
    this.#server = server;
    this.#askForKey = askForKey;
    const composer = byId("composer");
    composer.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#send();
    });
    // The browser cannot point at a wrong value that is hidden.
    composer.addEventListener("invalid", () => this.#showSettings(true), { capture: true });
    byId("message").addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      composer.requestSubmit();
    });
    // One button sends and stops, so that it keeps the focus.
    byId("send").addEventListener("click", (event) => {
      if (!this.#stopper) return;
      event.preventDefault();
      this.#stopper.abort();
    });
    document.addEventListener("keydown", (event) => {
      if (event.key === "Escape") this.#stopper?.abort();
    });
    byId("show-settings").addEventListener("click", () => {
      this.#showSettings(byId("settings").hidden);
    });
    byId("new-chat").addEventListener("click", () => this.#clear());
  }

  async #send() {
    const input = byId("message");
    const text = input.value;
    const images = this.#attachments.urls;
    if (this.#stopper || (!text.trim() && images.length === 0)) return;
    const parts = images.map((url) => ({ type: "image_url", image_url: { url } }));
    const question = {
      role: "user",
      content: parts.length > 0 ? [...parts, { type: "text", text }] : text,
    };
    input.value = "";
    this.#attachments.urls = [];
    const reply = this.#addTurns(text, images);
    // "New chat" may replace the history before this reply has ended.
    const history = this.#history;
    const { signal } = this.#setStopper(new AbortController());
    try {
      for await (const chunk of this.#server.chat(this.#fields(question), signal)) {
        this.#following(() => reply.add(chunk));
      }
      this.#following(() => reply.finish());
    } catch (error) {
      if (!signal.aborted) {
        // The turn stays out of the history, and is ready to be sent again.
        this.#following(() => reply.fail(error));
        input.value ||= text;
        if (this.#attachments.urls.length === 0) this.#attachments.urls = images;
        if (error.wantsKey) this.#askForKey();
        return;
      }
      this.#following(() => reply.stop());
    } finally {
      this.#setStopper(null);
    }
    history.push(question, { role: "assistant", content: reply.content });
  }

  #fields(question) {
    const system = byId("system").value;
    const opening = system.trim() ? [{ role: "system", content: system }] : [];
    const numberIn = (id) => (byId(id).value === "" ? undefined : byId(id).valueAsNumber);
    return {
      messages: [...opening, ...this.#history, question],
      temperature: numberIn("temperature"),
      max_tokens: numberIn("max-tokens"),
    };
  }

  #addTurns(text, images) {
    const question = fromTemplate("user-turn");
    question.querySelector(".text").textContent = text;
    const reply = new Reply();
    const turns = byId("turns");
    for (const src of images) {
      const image = Object.assign(new Image(), { src, alt: "An image that you sent" });
      // It has no height until then.
      image.addEventListener("load", () => (turns.scrollTop = turns.scrollHeight));
      question.querySelector(".images").append(image);
    }
    turns.append(question, reply.element);
    turns.scrollTop = turns.scrollHeight;
    return reply;
  }

  /**
   * Keeps the end in view through a change, unless the reader has scrolled away from it. It looks
   * only once a frame: looking lays out the whole reply, and a fast model would freeze the page.
   */
  #following(change) {
    if (!this.#awaitsFrame) {
      const turns = byId("turns");
      const isAtEnd = turns.scrollHeight - turns.scrollTop - turns.clientHeight < NEAR_END_PIXELS;
      this.#awaitsFrame = true;
      requestAnimationFrame(() => {
        this.#awaitsFrame = false;
        if (isAtEnd) turns.scrollTop = turns.scrollHeight;
      });
    }
    change();
  }

  #setStopper(stopper) {
    this.#stopper = stopper;
    byId("send").textContent = stopper ? "Stop" : "Send";
    return stopper;
  }

  #showSettings(shows) {
    this.#following(() => (byId("settings").hidden = !shows));
    byId("show-settings").setAttribute("aria-expanded", shows);
  }

  #clear() {
    this.#stopper?.abort();
    this.#history = [];
    this.#attachments.urls = [];
    byId("turns").replaceChildren();
    byId("message").focus();
  }
}

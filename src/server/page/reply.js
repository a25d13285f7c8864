// The model's turn, as it streams in.

class Reply {
  element = fromTemplate("model-turn");
  #content = this.element.querySelector(".text").appendChild(new Text());
  #reasoning = this.element.querySelector(".reasoning").appendChild(new Text());
  #asked = performance.now();
  #firstToken;
  #lastToken;
  #tokens;
  #isCutOff = false;

  get content() {
    return this.#content.data;
  }

  add(chunk) {
    this.#tokens = chunk.usage?.completion_tokens;
    for (const { delta, finish_reason } of chunk.choices) {
      this.#lastToken = performance.now();
      this.#firstToken ??= this.#lastToken;
      this.#isCutOff = finish_reason === "length";
      if (delta.content) this.#content.appendData(delta.content);
      if (delta.reasoning) {
        this.element.querySelector("details").hidden = false;
        this.#reasoning.appendData(delta.reasoning);
      }
    }
  }

  finish() {
    const facts = [
      this.#tokens === 1 ? "1 token" : `${this.#tokens} tokens`,
      `first after ${inTime((this.#firstToken - this.#asked) / 1000).join(" ")}`,
    ];
    const seconds = (this.#lastToken - this.#firstToken) / 1000;
    if (this.#tokens > 1 && seconds > 0) {
      facts.push(inTokenRate((this.#tokens - 1) / seconds).join(" "));
    }
    if (this.#isCutOff) facts.push("cut off at the token limit");
    this.#end(".note", facts.join(" · "));
  }

  stop() {
    this.#end(".note", "Stopped");
  }

  fail(error) {
    const isRefusal = error instanceof Refusal;
    this.#end(".error", isRefusal ? error.message : `The connection failed: ${error.message}`);
  }

  #end(selector, text) {
    this.element.setAttribute("aria-busy", "false");
    this.element.querySelector(selector).textContent = text;
  }
}

// The images that go with the next message. They are pasted, dropped or chosen.

class Attachments {
  /** Data URLs. */
  #urls = [];

  constructor() {
    const picker = byId("image-files");
    byId("add-image").addEventListener("click", () => picker.click());
    picker.addEventListener("change", async () => {
      await this.#read(picker.files);
      picker.value = "";
    });
    document.addEventListener("paste", (event) => {
      // Office programs offer a picture of the text that was copied.
      if (event.clipboardData.types.includes("text/rtf")) return;
      this.#take(event, event.clipboardData);
    });
    document.addEventListener("dragover", (event) => {
      if (event.dataTransfer.types.includes("Files")) event.preventDefault();
    });
    document.addEventListener("drop", (event) => this.#take(event, event.dataTransfer));
  }

  get urls() {
    return this.#urls;
  }

  set urls(urls) {
    this.#urls = urls;
    byId("attachments").replaceChildren(...urls.map((url, index) => this.#thumbnail(url, index)));
  }

  #take(event, { files }) {
    if (files.length === 0) return;
    event.preventDefault();
    this.#read(files);
  }

  /** The server says what it cannot use. */
  async #read(files) {
    const read = await Promise.all([...files].map(dataUrlOf));
    this.urls = [...this.#urls, ...read.filter(Boolean)];
    byId("message").focus();
  }

  #thumbnail(url, index) {
    const button = fromTemplate("attachment");
    button.querySelector("img").src = url;
    button.addEventListener("click", () => {
      this.urls = this.#urls.filter((_, other) => other !== index);
      byId("message").focus();
    });
    return button;
  }
}

/** Gives null for what cannot be read, such as a folder. */
function dataUrlOf(file) {
  return new Promise((resolve) => {
    const reader = new FileReader();
    reader.addEventListener("loadend", () => resolve(reader.result));
    reader.readAsDataURL(file);
  });
}

// What <neaf-audio controls> shows. Nothing from a file is ever parsed as markup.

const STYLE = new CSSStyleSheet();
STYLE.replaceSync(`
  :host { display: inline-block; width: 24rem; max-width: 100%; font: 14px/1.3 system-ui, sans-serif; }
  :host(:not([controls])), :host([hidden]), [hidden], p:empty { display: none; }
  section { display: flex; gap: 10px; align-items: center; padding: 8px; border: 1px solid #8886; border-radius: 10px; }
  img { width: 56px; height: 56px; object-fit: cover; border-radius: 6px; }
  div { flex: 1; min-width: 0; }
  div div { display: flex; gap: 8px; align-items: center; }
  p { margin: 0 0 4px; overflow: hidden; text-overflow: ellipsis; }
  [part="title"] { white-space: nowrap; font-weight: 600; }
  button { min-width: 4.2em; min-height: 32px; font: inherit; }
  input { flex: 3; width: 0; }
  [part="volume"] { flex: 1; }
  span { white-space: nowrap; font-variant-numeric: tabular-nums; }
`);
/** @type {Record<string, number>} */
const SEEK_KEYS_S = { ArrowLeft: -5, ArrowDown: -5, ArrowRight: 5, ArrowUp: 5, PageDown: -60, PageUp: 60 };

/** @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Record<string, string>} attributes @param {Node[]} children */
function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/** @param {number} seconds */
const clock = (seconds) =>
  new Date(1000 * (seconds || 0)).toISOString().slice(11, 19).replace(/^0(0:0?)?/, "");

export class Controls {
  cover = element("img", { part: "cover", alt: "Cover", hidden: "" });
  title = element("p", { part: "title" });
  fault = element("p", { part: "error", role: "alert" });
  button = element("button", { part: "button", type: "button" });
  seek = element("input", { "part": "seek", "type": "range", "step": "any", "aria-label": "Position" });
  time = element("span", { part: "time" });
  volume = element("input", { "part": "volume", "type": "range", "max": "1", "step": "0.05", "aria-label": "Volume" });

  /** @param {import("./neaf-audio.js").NeafAudio} audio */
  constructor(audio) {
    const { cover, title, fault, button, seek, time, volume } = this;
    this.audio = audio;
    const root = audio.attachShadow({ mode: "open", delegatesFocus: true });
    root.adoptedStyleSheets = [STYLE];
    const row = element("div", {}, button, seek, time, volume);
    root.append(element("section", { part: "frame" }, cover, element("div", {}, title, fault, row)));
    // A failure is shown, and sent as an event.
    button.onclick = () => (audio.paused ? audio.play().catch(() => {}) : audio.pause());
    seek.oninput = () => (audio.currentTime = seek.valueAsNumber);
    seek.onkeydown = (event) => {
      if (event.key === " ") button.click();
      else if (event.key in SEEK_KEYS_S) audio.currentTime += SEEK_KEYS_S[event.key];
      else return;
      event.preventDefault();
    };
    volume.oninput = () => Object.assign(audio, { volume: volume.valueAsNumber, muted: false });
    cover.onload = () => (cover.hidden = false);
  }

  /** @param {Blob | null} picture */
  showCover(picture) {
    URL.revokeObjectURL(this.cover.src);
    this.cover.hidden = true;
    if (picture) this.cover.src = URL.createObjectURL(picture);
  }

  update() {
    const { paused, currentTime, duration, tags, error, muted, volume } = this.audio;
    /** @type {(node: Node, text: string) => void} */
    const show = (node, text) => void (node.textContent === text || (node.textContent = text));
    show(this.button, paused ? "Play" : "Pause");
    show(this.title, [tags.title, tags.artist].flat().filter(Boolean).join(" · "));
    show(this.fault, error ? `Cannot play: ${error.message}.` : "");
    show(this.time, `${clock(currentTime)} / ${clock(duration)}`);
    Object.assign(this.seek, { max: duration || 0, value: currentTime, ariaValueText: clock(currentTime) });
    this.volume.valueAsNumber = muted ? 0 : volume;
  }
}

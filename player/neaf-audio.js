// <neaf-audio src="talk.safetensors" controls>, with the basics of <audio>'s interface.

import { Controls } from "./controls.js";
import { openInWorker } from "./in-worker.js";
import { clip } from "./integers.js";
import { Playback } from "./playback.js";
import { playableRate, resampled } from "./resample.js";

const TIME_UPDATE_MS = 250;
const PERMISSION_MS = 1000; // a browser that blocks sound does not say so; it only keeps silent

export class NeafAudio extends HTMLElement {
  static observedAttributes = ["src"];
  /** @type {Error | null} */
  error = null;
  #controls = new Controls(this);
  #life = new AbortController(); // of one load
  /** @type {Promise<Playback> | null} */
  #loading = null;
  /** @type {Playback | null} */
  #playback = null;
  /** @type {import("./neaf.js").Bitstream["info"] | null} */
  #info = null;
  #paused = true;
  #seeking = false;
  #ready = false;
  #startAt = 0;
  #volume = 1;
  /** @type {boolean | null} */
  #muted = null;
  #ticker = 0;

  get src() { return this.getAttribute("src") ?? ""; }
  set src(url) { this.setAttribute("src", url); }
  get controls() { return this.hasAttribute("controls"); }
  set controls(on) { this.toggleAttribute("controls", on); }
  get loop() { return this.hasAttribute("loop"); }
  set loop(on) { this.toggleAttribute("loop", on); }
  get paused() { return this.#paused; }
  get seeking() { return this.#seeking; }
  get ended() { return this.#playback?.ended ?? false; }
  get duration() { return this.#info?.duration ?? NaN; }
  get tags() { return this.#info?.tags ?? {}; }
  get readyState() { return this.#ready ? 4 : this.#info ? 1 : 0; }

  get currentTime() {
    return this.#playback ? Math.min(this.#playback.position, this.duration) : this.#startAt;
  }

  set currentTime(seconds) {
    if (!Number.isFinite(+seconds)) throw new TypeError("currentTime is a finite number");
    this.#startAt = Math.max(seconds, 0);
    if (!this.#playback) return;
    this.#seeking = true;
    this.#playback.seek(seconds);
    this.#emit("seeking");
  }

  get volume() { return this.#volume; }

  set volume(level) {
    if (clip(level, 0, 1) !== level) throw new DOMException("volume is from 0 to 1", "IndexSizeError");
    this.#volume = level;
    this.#applyVolume();
    this.#emit("volumechange");
  }

  get muted() { return this.#muted ?? this.hasAttribute("muted"); }

  set muted(on) {
    this.#muted = Boolean(on);
    this.#applyVolume();
    this.#emit("volumechange");
  }

  attributeChangedCallback() {
    this.#unload();
    this.#preload();
  }

  connectedCallback() {
    this.#controls.update();
    this.#preload();
  }

  disconnectedCallback() {
    // An element that is only being moved is back by then.
    queueMicrotask(() => this.isConnected || this.#unload());
  }

  load() {
    this.#unload();
    this.#load().catch(() => {}); // the error event tells
  }

  async play() {
    if (this.error) {
      const at = this.currentTime;
      this.#unload();
      this.#startAt = at;
    }
    this.#setPaused(false);
    // No waiting if it is loaded: some browsers allow sound only within the click itself.
    const playback = this.#playback ?? (await this.#load());
    if (this.#paused) throw new DOMException("pause() came first", "AbortError");
    const allowed = playback.play().then(() => true);
    if (navigator.userActivation?.hasBeenActive === false) {
      const blocked = new Promise((resolve) => setTimeout(resolve, PERMISSION_MS, false));
      if (!(await Promise.race([allowed, blocked]))) {
        this.pause();
        throw new DOMException("the browser allows sound only after a click", "NotAllowedError");
      }
    }
    await allowed;
  }

  pause() {
    this.#playback?.pause();
    this.#setPaused(true);
  }

  #preload() {
    if (!this.isConnected || !this.src || this.#loading) return;
    if (this.hasAttribute("autoplay")) this.play().catch(() => {});
    else if (this.getAttribute("preload") !== "none") this.#load().catch(() => {});
  }

  #load() {
    const { signal } = this.#life;
    return (this.#loading ??= this.#open(signal).catch((error) => {
      if (!signal.aborted) this.#hear("error", error);
      throw error;
    }));
  }

  /** @param {AbortSignal} signal */
  async #open(signal) {
    if (!this.src) throw new Error("there is no src");
    const { info, read, cover } = await openInWorker(this.src, { signal, salvage: this.hasAttribute("salvage") });
    const rate = playableRate(info.rate), frames = Math.ceil((info.frames * rate) / info.rate);
    const playback = new Playback({ ...info, rate, frames }, (event, error) => this.#hear(event, error));
    playback.tracks = { audio: resampled(read, info.rate, rate) };
    this.#playback = playback;
    this.#info = info;
    this.#applyVolume();
    playback.seek(this.#startAt);
    cover().then((picture) => this.#controls.showCover(picture), () => {}); // the audio does without
    this.#emit("durationchange", "loadedmetadata");
    return playback;
  }

  #unload() {
    this.#life.abort();
    this.#life = new AbortController();
    this.#playback?.close();
    this.#playback = this.#loading = this.#info = this.error = null;
    this.#ready = this.#seeking = false;
    this.#startAt = 0;
    this.#controls.showCover(null);
    this.#setPaused(true);
    this.#controls.update();
  }

  /** @type {import("./playback.js").Notify} */
  #hear = (event, error) => {
    if (event === "ready") {
      const events = [...(this.#ready ? [] : ["canplay"]), ...(this.#seeking ? ["timeupdate", "seeked"] : [])];
      this.#ready = true;
      this.#seeking = false;
      this.#emit(...events);
    } else if (event === "ended" && this.loop) {
      this.#playback?.play();
    } else {
      if (event === "error") this.error = /** @type {Error} */ (error);
      if (event === "error" || event === "ended") this.#setPaused(true);
      this.#emit(event);
    }
  };

  /** @param {boolean} paused */
  #setPaused(paused) {
    if (paused === this.#paused) return;
    this.#paused = paused;
    clearInterval(this.#ticker);
    if (!paused) this.#ticker = window.setInterval(() => this.#emit("timeupdate"), TIME_UPDATE_MS);
    this.#emit(...(paused ? ["timeupdate", "pause"] : ["play"]));
  }

  #applyVolume() {
    this.#playback?.setGains({ audio: this.muted ? 0 : this.#volume });
  }

  /** As with <audio>, listeners run after the call that caused the event. @param {string[]} events */
  #emit(...events) {
    this.#controls.update();
    for (const event of events) queueMicrotask(() => this.dispatchEvent(new Event(event)));
  }
}

customElements.define("neaf-audio", NeafAudio);

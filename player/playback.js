// Plays tracks of one length together, each through a gain of its own.
//
// The context runs at the audio's rate and every piece starts on its exact frame, so the pieces
// join without a seam. Only a few seconds are held at a time.

import { downmix } from "./downmix.js";
import { clip } from "./integers.js";

const PIECE_S = 0.5;
const AHEAD_PIECES = 12; // covers the decoding of a chunk, and a slow request
const LEAD_S = 0.03; // lets all tracks be scheduled before any starts
const FADE_S = 0.004;

/** `ready` follows a seek, once its audio is decoded.
 * @typedef {(event: "ready" | "playing" | "waiting" | "ended" | "error", error?: unknown) => void} Notify */

export class Playback {
  playing = false;
  /** May change at any time; a seek makes the change heard at once.
   * @type {Record<string, import("./resample.js").ReadAudio>} */
  tracks = {};
  /** @type {AudioContext | null} */
  #context = null;
  /** @type {Record<string, number>} */
  #gains = {};
  /** @type {{source: AudioBufferSourceNode, gate: GainNode, track: string}[][]} */
  #pieces = [];
  #origin = 0; // the context's frame at the audio's zero
  #since = 0; // the frame from which it has played without a break
  #next = 0; // the first frame that is not yet scheduled
  #seeks = 0;
  #reading = false;
  #closed = false;

  /** @param {{rate: number, frames: number, layout: string}} format @param {Notify} notify */
  constructor({ rate, frames, layout }, notify) {
    this.rate = rate;
    this.frames = frames;
    this.layout = layout;
    this.notify = notify;
  }

  get position() {
    if (!this.#context || !this.#pieces.length) return this.#next / this.rate;
    const frame = this.#context.currentTime * this.rate - this.#origin;
    return clip(frame, this.#since, this.#next) / this.rate;
  }

  get ended() {
    return this.#next >= this.frames && !this.#pieces.length;
  }

  /** Resolves when the browser lets it sound. */
  play() {
    this.#context ??= new AudioContext({ sampleRate: this.rate });
    if (this.ended) this.#next = 0;
    this.playing = true;
    this.#feed();
    return this.#context.resume();
  }

  pause() {
    this.playing = false;
    this.#moveTo(this.position);
    this.#context?.suspend();
  }

  /** @param {number} seconds */
  seek(seconds) {
    this.#moveTo(seconds);
    this.#feed();
  }

  /** All change at one moment, and nothing restarts, so there is no gap.
   * @param {Record<string, number>} gains by track */
  setGains(gains) {
    this.#gains = gains;
    const when = (this.#context?.currentTime ?? 0) + LEAD_S;
    for (const { gate, track } of this.#pieces.flat()) gate.gain.setTargetAtTime(gains[track] ?? 1, when, FADE_S);
  }

  close() {
    this.#closed = true;
    this.playing = false;
    this.#moveTo(0);
    this.#context?.close();
    this.#context = null;
  }

  /** @param {number} seconds */
  #moveTo(seconds) {
    for (const { source } of this.#pieces.splice(0).flat()) {
      source.onended = null;
      source.stop();
    }
    this.#next = clip(Math.round(seconds * this.rate), 0, this.frames);
    this.#seeks++;
  }

  /** One read at a time, so that dragging a slider queues up no work. */
  async #feed() {
    if (this.#reading) return;
    this.#reading = true;
    const seeks = this.#seeks, tracks = Object.entries(this.tracks);
    const count = Math.min(Math.round(PIECE_S * this.rate), this.frames - this.#next);
    const reads = Promise.all(tracks.map(([, read]) => read(this.#next, count)));
    const [outcome] = await Promise.allSettled([reads]);
    this.#reading = false;
    if (seeks !== this.#seeks) return void (this.#closed || this.#feed());
    const starting = !this.#pieces.length;
    if (outcome.status === "rejected") {
      // What is scheduled plays out. The end of each piece brings another try.
      if (starting) this.#stop("error", outcome.reason);
      return;
    }
    if (starting) this.notify("ready");
    if (!this.playing) return;
    if (!count) return void (starting && this.#stop("ended"));
    this.#schedule(tracks.map(([name]) => name), outcome.value, count);
    if (starting) this.notify("playing");
    this.#topUp();
  }

  #topUp() {
    if (this.playing && this.#next < this.frames && this.#pieces.length < AHEAD_PIECES) this.#feed();
  }

  /** @param {"ended" | "error"} event @param {unknown} [error] */
  #stop(event, error) {
    this.pause();
    this.notify(event, error);
  }

  /** @param {string[]} names @param {Float32Array<ArrayBuffer>[][]} audio @param {number} length */
  #schedule(names, audio, length) {
    const { rate } = this, context = /** @type {AudioContext} */ (this.#context);
    const voices = names.map((track, i) => {
      const rows = downmix(audio[i], this.layout);
      const buffer = new AudioBuffer({ length, sampleRate: rate, numberOfChannels: rows.length });
      rows.forEach((row, channel) => buffer.copyToChannel(row, channel));
      const source = new AudioBufferSourceNode(context, { buffer });
      const gate = new GainNode(context, { gain: this.#gains[track] ?? 1 });
      source.connect(gate).connect(context.destination);
      return { source, gate, track };
    });
    if (!this.#pieces.length || this.#origin + this.#next < context.currentTime * rate) {
      this.#origin = Math.ceil((context.currentTime + LEAD_S) * rate) - this.#next;
      this.#since = this.#next;
    }
    for (const { source } of voices) source.start((this.#origin + this.#next) / rate);
    this.#next += length;
    this.#pieces.push(voices);
    voices[0].source.onended = () => {
      this.#pieces.shift();
      if (this.ended) return this.#stop("ended");
      if (!this.#pieces.length) this.notify("waiting");
      this.#topUp();
    };
  }
}

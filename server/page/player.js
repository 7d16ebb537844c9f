// Plays original and decoded together on one clock, and lets through one or their difference.
// Switching moves two gains and restarts nothing, so it has no gap and keeps its place exactly.

const GAINS = {
  original: { original: 1, decoded: 0 },
  decoded: { original: 0, decoded: 1 },
  difference: { original: 1, decoded: -1 },
};
const FADE_S = 0.004;
const LEAD_S = 0.03; // lets both sources be scheduled before either starts

export class Player {
  #context = null;
  #buffers = {};
  #voices = [];
  #side = "decoded";
  #offset = 0;
  #origin = 0; // the context's time at the clip's zero

  constructor(onChange) {
    this.onChange = onChange;
  }

  get playing() {
    return this.#voices.length > 0;
  }

  get duration() {
    return this.#buffers.decoded?.duration ?? 0;
  }

  get position() {
    if (!this.playing) return this.#offset;
    const elapsed = this.#context.currentTime - this.#origin;
    return Math.min(Math.max(elapsed, this.#offset), this.duration);
  }

  load(buffers) {
    this.#buffers = buffers;
    this.seek(this.position);
  }

  play() {
    this.#context ??= new AudioContext();
    this.#context.resume();
    this.#silence();
    if (this.#offset >= this.duration) this.#offset = 0;
    const start = this.#context.currentTime + LEAD_S;
    this.#origin = start - this.#offset;
    for (const [side, buffer] of Object.entries(this.#buffers)) {
      if (!buffer) continue;
      const source = new AudioBufferSourceNode(this.#context, { buffer });
      const gate = new GainNode(this.#context, { gain: GAINS[this.#side][side] });
      source.connect(gate).connect(this.#context.destination);
      source.start(start, this.#offset);
      source.onended = () => this.pause(0);
      this.#voices.push({ side, source, gate });
    }
    this.onChange();
  }

  pause(at = this.position) {
    this.#silence();
    this.#offset = at;
    this.onChange();
  }

  seek(seconds) {
    const at = Math.min(Math.max(seconds, 0), this.duration);
    const resume = this.playing && at < this.duration;
    this.pause(at);
    if (resume) this.play();
  }

  hear(side) {
    this.#side = side;
    const now = this.#context?.currentTime;
    for (const voice of this.#voices) {
      voice.gate.gain.setTargetAtTime(GAINS[side][voice.side], now, FADE_S);
    }
  }

  #silence() {
    for (const { source } of this.#voices.splice(0)) {
      source.onended = null;
      source.stop();
    }
  }
}

// Decodes `local-kan` bitstreams, in a browser or in Node. docs/player.md is its manual.

import { openBytes } from "./bytes.js";
import { readChunk } from "./chunk.js";
import { Container, readHeader } from "./container.js";
import { BitstreamError, ModelError } from "./errors.js";
import { Grid } from "./grid.js";
import { clip, floorDiv, times } from "./integers.js";
import { Synthesis } from "./synthesis.js";
import { loadBuiltIn, readWeights } from "./weights.js";

export { BitstreamError, ModelError };

const KEPT_CHUNKS = 3; // a read may straddle two, and a resampler looks back
const FADE_S = 0.005;
// Far above what an encoder writes. They bound what a forged index can make the decoder fetch.
const MAX_WEIGHTS_BYTES = 2 ** 20;
const MAX_BYTES_PER_SAMPLE = 16;

/** Reads header, index and weights. With `salvage`, a damaged chunk is silence and no error.
 * @param {import("./bytes.js").Source} source @param {{salvage?: boolean}} options */
export async function open(source, { salvage = false } = {}) {
  const [read, builtIn] = await Promise.all([openBytes(source), loadBuiltIn()]);
  const { header, start } = await readHeader(read);
  if (header.model !== "local-kan") {
    throw new ModelError(`the file's model is ${header.model}, and this player has only local-kan`);
  }
  const grid = new Grid(header);
  const container = new Container(read, header, start);
  const bytes = await container.weights(MAX_WEIGHTS_BYTES);
  const synthesis = new Synthesis(grid, readWeights(bytes, header.syntax, builtIn));
  return new Bitstream(container, synthesis, { salvage, weightsBytes: bytes.length });
}

export class Bitstream {
  #container;
  #synthesis;
  #salvage;
  /** Null stands for a damaged chunk. @type {Map<number, {start: number, rows: Float32Array[]} | null>} */
  #rendered = new Map();
  /** @type {Promise<unknown>} */
  #latest = Promise.resolve();

  /** @param {Container} container @param {Synthesis} synthesis
   * @param {{salvage: boolean, weightsBytes: number}} options */
  constructor(container, synthesis, { salvage, weightsBytes }) {
    const { version, model, rate, channels, frames, layout, tags } = container.header;
    const { chunks } = container, duration = frames / rate;
    this.info = { version, model, rate, channels, frames, duration, layout, tags, chunks, weightsBytes };
    this.#container = container;
    this.#synthesis = synthesis;
    this.#salvage = salvage;
  }

  /** `count` frames of each channel, with silence outside the recording. */
  read(start = 0, count = this.info.frames - start) {
    return this.#inTurn(async () => {
      if (!Number.isSafeInteger(start) || !Number.isSafeInteger(count) || count < 0) {
        throw new RangeError("start and count are whole numbers of frames");
      }
      const { channels, frames, chunkFrames, overlap } = this.#synthesis.grid;
      const audio = times(channels, () => new Float32Array(count));
      const [from, to] = [Math.max(start, 0), Math.min(start + count, frames)];
      const last = Math.min(floorDiv(to - 1 + overlap, chunkFrames), this.info.chunks - 1);
      const damaged = [];
      for (let i = Math.max(floorDiv(from - overlap, chunkFrames), 0); i <= last && from < to; i++) {
        const chunk = await this.#render(i);
        if (!chunk) damaged.push(i);
        chunk?.rows.forEach((row, channel) => {
          const first = Math.max(from, chunk.start);
          add(row.subarray(first - chunk.start, to - chunk.start), audio[channel], first - start);
        });
      }
      for (const index of damaged) this.#silence(audio, start, index);
      return audio;
    });
  }

  /** Checks every chunk's checksum. Gives the stretches that are lost, in seconds, and why. */
  gaps() {
    return this.#inTurn(async () => {
      const { rate, frames, chunks } = this.info;
      /** @type {{start: number, end: number, cause: string}[]} */
      const gaps = [];
      for (let index = 0; index < chunks; index++) {
        await this.#payload(index).catch((error) => {
          if (!(error instanceof BitstreamError)) throw error;
          const [start, end] = this.#reach(index).map((frame) => clip(frame, 0, frames) / rate);
          const previous = gaps.at(-1);
          if (previous && previous.end >= start) previous.end = end;
          else gaps.push({ start, end, cause: error.message });
        });
      }
      return gaps;
    });
  }

  /** The front cover or the first picture, or null. */
  cover() {
    return this.#container.cover();
  }

  /** The integers that a chunk holds, or null for an empty one. @param {number} index */
  async symbols(index) {
    const { grid, weights } = this.#synthesis;
    const bytes = await this.#payload(index);
    try {
      return bytes.length ? readChunk(bytes, index, grid, weights) : null;
    } catch (error) {
      if (error instanceof BitstreamError) error.message = `chunk ${index} is not valid: ${error.message}`;
      throw error;
    }
  }

  /** @template T @param {() => Promise<T>} work */
  #inTurn(work) {
    return (this.#latest = this.#latest.then(work, work));
  }

  /** @param {number} index */
  #payload(index) {
    const { chunkFrames, channels } = this.#synthesis.grid;
    return this.#container.chunk(index, MAX_BYTES_PER_SAMPLE * chunkFrames * channels);
  }

  /** @param {number} index */
  async #render(index) {
    let rendered = this.#rendered.get(index);
    if (rendered === undefined) {
      try {
        const chunk = await this.symbols(index);
        const start = (chunk?.start ?? 0) - this.#synthesis.grid.overlap;
        rendered = { start, rows: chunk ? this.#synthesis.render(chunk) : [] };
      } catch (error) {
        if (!(this.#salvage && error instanceof BitstreamError)) throw error;
        rendered = null;
      }
    }
    this.#rendered.delete(index);
    this.#rendered.set(index, rendered);
    if (this.#rendered.size > KEPT_CHUNKS) this.#rendered.delete([...this.#rendered.keys()][0]);
    return rendered;
  }

  /** The frames that depend on a chunk. @param {number} index */
  #reach(index) {
    const { chunkFrames, overlap } = this.#synthesis.grid;
    return [index * chunkFrames - overlap, (index + 1) * chunkFrames + overlap];
  }

  /** Without this chunk, its neighbours' overlaps would be heard with their aliases.
   * @param {Float32Array[]} audio @param {number} start @param {number} index */
  #silence(audio, start, index) {
    const [first, end] = this.#reach(index).map((frame) => frame - start);
    const fade = FADE_S * this.info.rate;
    for (const row of audio) {
      for (let n = Math.max(first, 0); n < Math.min(end, row.length); n++) {
        row[n] *= Math.max(1 - Math.min(n + 1 - first, end - n) / fade, 0);
      }
    }
  }
}

/** @param {Float32Array} part @param {Float32Array} sum @param {number} at */
function add(part, sum, at) {
  for (let n = 0; n < part.length; n++) sum[at + n] += part[n];
}

// "Grids" in docs/format.md: all that follows from the header alone.

import { check } from "./errors.js";
import { floorDiv } from "./integers.js";

export const MAX_FACTOR = 2688;
export const TILE_HOPS = 16;

export class Grid {
  /** @type {Map<number, Int32Array>} */
  #bins = new Map();

  /** @param {import("./container.js").Header} header */
  constructor({ rate, channels, frames, chunkFrames, syntax }) {
    let unit = 4;
    while (unit < 256 && 750 * unit < rate) unit *= 2;
    const hop = 4 * unit;
    const shortest = (syntax === 1 ? 4096 : 256) * unit;
    const fits = chunkFrames % hop === 0 && chunkFrames >= shortest && chunkFrames <= 4096 * unit;
    check(fits, "the header's chunk length is not one that local-kan has");
    this.rate = rate;
    this.channels = channels;
    this.frames = frames;
    this.chunkFrames = chunkFrames;
    this.unit = unit;
    this.hop = hop;
    this.overlap = (syntax === 1 ? 128 : 32) * unit;

    this.edgesHz = [0];
    for (let edge = 0, width = 40; 2 * (edge + ((3 * width) >> 1)) < rate; ) {
      this.edgesHz.push((edge += width));
      width = 40 + floorDiv(edge, 10);
    }
    this.edgesHz.push((rate + 1) >> 1);
    this.bands = this.edgesHz.length - 1;

    let edge = Math.min(floorDiv(3000 * hop, rate), hop - 1);
    this.fineEdges = [edge];
    while (edge < Math.min(floorDiv(38000 * hop, rate), hop)) {
      edge = Math.min(edge + Math.max(floorDiv(edge + 11, 22), 1), hop);
      this.fineEdges.push(edge);
    }
    this.fineBands = this.fineEdges.length - 1;
  }

  /** The bands' edges in a block of this length. @param {number} length */
  bins(length) {
    const { rate, edgesHz } = this;
    const bins =
      this.#bins.get(length) ??
      Int32Array.from(edgesHz, (hz) => Math.min(floorDiv(4 * length * hz + rate, 2 * rate), length));
    this.#bins.set(length, bins);
    return bins;
  }

  /** Where a chunk's blocks start, and their frames. @param {number} index @param {number} lead */
  extent(index, lead) {
    const start = index ? index * this.chunkFrames : -lead;
    const ownEnd = (index + 1) * this.chunkFrames;
    const end = ownEnd < this.frames ? ownEnd : this.frames + lead;
    return { start, span: Math.ceil((end - start) / this.hop) * this.hop };
  }
}

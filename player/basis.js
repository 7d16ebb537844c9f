// The windowed cosines of "Synthesis" in docs/format.md. A DCT-IV of each block, and then a
// rotation of the frames that mirror each other about a boundary, gives exactly their sum.

import { dct4 } from "./fourier.js";
import { times } from "./integers.js";

/** @typedef {{start: number, length: number, left: number}[]} Partition */

/** @type {(length: number, span: number) => Partition} */
export const evenBlocks = (length, span) =>
  times(span / length, (i) => ({ start: i * length, length, left: length >> 1 }));

export class Basis {
  /** @type {Map<number, Float64Array>} */
  #slopes = new Map();

  /** @param {number} steepness */
  constructor(steepness) {
    this.steepness = steepness;
  }

  /** In place, with an overlap of 0 at both ends.
   * @param {Float64Array} row @param {Partition} blocks */
  synthesise(row, blocks) {
    for (const { start, length } of blocks) dct4(row, start, length);
    for (const { start, left } of blocks) if (start) this.unfold(row, start, left);
  }

  /** @param {Float64Array} row @param {Partition} blocks */
  analyse(row, blocks) {
    for (const { start, left } of blocks) if (start) this.unfold(row, start, left, -1);
    for (const { start, length } of blocks) dct4(row, start, length);
  }

  /** Gives a boundary its overlap, or with a `direction` of -1 takes it away.
   * @param {Float64Array} row @param {number} at @param {number} overlap */
  unfold(row, at, overlap, direction = 1) {
    const slope = this.#slopes.get(overlap) ?? this.#newSlope(overlap);
    for (let j = 0; j < overlap; j++) {
      const high = slope[overlap + j], low = direction * slope[overlap - 1 - j];
      const after = row[at + j], before = row[at - 1 - j];
      row[at + j] = high * after - low * before;
      row[at - 1 - j] = low * after + high * before;
    }
  }

  /** @param {number} overlap */
  #newSlope(overlap) {
    const slope = new Float64Array(2 * overlap);
    for (let i = 0; i < slope.length; i++) {
      const p = (i + 0.5) / slope.length;
      const bend = Math.sin((Math.PI / 2) * p) ** 2 - p;
      slope[i] = Math.sin((Math.PI / 2) * (p + (this.steepness / 8) * bend));
    }
    this.#slopes.set(overlap, slope);
    return slope;
  }
}

// The integer Fourier-KAN that gives the range coder its probabilities.
//
// Every edge is a table. A hidden sum counts only modulo 2048 and an output's terms are clipped,
// so both fit 16 bits, and one 32-bit addition serves two of them.

import { clip } from "./integers.js";

export const INPUTS = 26;
export const NETWORK_WEIGHTS = 1520;
const [WIDTH, LEVELS, TERM_LIMIT] = [8, 64, 2047];
const OUTPUT_BIAS = WIDTH * TERM_LIMIT;
const [B, V, D] = [1248, 1256, 1512]; // where each kind of weight starts

const COSINES = Int32Array.from({ length: 256 }, (_, a) =>
  Math.round(4096 * Math.cos((2 * Math.PI * a) / 256)),
);
const SHARES = Int32Array.from({ length: 512 }, (_, s) =>
  clip(Math.round(65536 / (1 + 2 ** ((s - 255.5) / 16))), 1, 65535),
);

/** @type {(reader: import("./range-coder.js").RangeReader, logit: number) => number} */
export const decide = (reader, logit) => reader.flag(SHARES[clip((logit >> 3) + 256, 0, 511)]);

export class EntropyNetwork {
  inputs = new Int32Array(INPUTS);
  outputs = new Int32Array(WIDTH);
  first = new Int32Array((INPUTS * LEVELS * WIDTH) / 2);
  second = new Int32Array((WIDTH * 256 * WIDTH) / 2);
  held = new Int32Array(WIDTH / 2);
  varying = INPUTS;

  /** @param {Int32Array} weights */
  constructor(weights) {
    /** @type {(at: number, stride: number, harmonics: number, angle: number) => number} */
    const edge = (at, stride, harmonics, angle) => {
      let sum = 2048;
      for (let k = 1; k <= harmonics; k++, at += 2 * stride) {
        sum += weights[at] * COSINES[(k * angle) & 255];
        sum += weights[at + stride] * COSINES[(k * angle - 64) & 255];
      }
      return sum >> 12;
    };
    for (let to = 0; to < WIDTH; to++) {
      const [word, lane] = [to >> 1, 16 * (to & 1)];
      for (let row = 0; row < INPUTS * LEVELS; row++) {
        const from = row >> 6;
        const term = edge(6 * INPUTS * to + from, INPUTS, 3, 2 * (row & 63));
        this.first[4 * row + word] |= ((term + (from ? 0 : weights[B + to])) & 2047) << lane;
      }
      for (let row = 0; row < WIDTH * 256; row++) {
        const from = row >> 8;
        const term = edge(V + 4 * WIDTH * to + from, WIDTH, 2, row & 255);
        const clipped = clip(term + (from ? 0 : weights[D + to]), -TERM_LIMIT, TERM_LIMIT);
        this.second[4 * row + word] |= (clipped + TERM_LIMIT) << lane;
      }
    }
  }

  /** Sums the inputs from `start` on once, for all runs until the next call.
   * @param {number} start @param {number[]} values */
  hold(start, values) {
    this.varying = start;
    this.held.fill(0);
    for (let i = 0; i < values.length; i++) {
      const at = 4 * (LEVELS * (start + i) + clip(values[i], 0, LEVELS - 1));
      for (let word = 0; word < 4; word++) this.held[word] += this.first[at + word];
    }
  }

  /** From `inputs` to the `outputs` from `start` up to `end`, which are both even. */
  run(start = 0, end = WIDTH) {
    const { inputs, outputs, first, second, held, varying } = this;
    let a = held[0], b = held[1], c = held[2], d = held[3];
    for (let i = 0; i < varying; i++) {
      // Clipped to 0 to 63 without a branch, which could not be predicted.
      const input = inputs[i], clipped = (input | ((63 - input) >> 31)) & ~(input >> 31) & 63;
      const at = (i << 8) | (clipped << 2);
      a = (a + first[at]) | 0;
      b = (b + first[at | 1]) | 0;
      c = (c + first[at | 2]) | 0;
      d = (d + first[at | 3]) | 0;
    }
    const h0 = (a >> 1) & 1020, h1 = ((a >> 17) & 1020) | 1024;
    const h2 = ((b >> 1) & 1020) | 2048, h3 = ((b >> 17) & 1020) | 3072;
    const h4 = ((c >> 1) & 1020) | 4096, h5 = ((c >> 17) & 1020) | 5120;
    const h6 = ((d >> 1) & 1020) | 6144, h7 = ((d >> 17) & 1020) | 7168;
    for (let w = start >> 1; w < end >> 1; w++) {
      const low = (second[h0 | w] + second[h1 | w] + second[h2 | w] + second[h3 | w]) | 0;
      const sum = (low + second[h4 | w] + second[h5 | w] + second[h6 | w] + second[h7 | w]) | 0;
      outputs[2 * w] = (sum & 65535) - OUTPUT_BIAS;
      outputs[2 * w + 1] = (sum >>> 16) - OUTPUT_BIAS;
    }
  }
}

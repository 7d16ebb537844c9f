// "The envelope network" in docs/format.md. Its tables are by hop and then by column, where
// column 0 is band -1 and column `b + 1` is fine band `b`.

import { Fft } from "./fourier.js";
import { clip, floorDiv } from "./integers.js";

/** @import { Grid } from "./grid.js" */

const [INPUTS, HIDDEN] = [16, 8];
const [B, V, D] = [256, 264, 280]; // where each kind of weight starts
const [MEAN_HOPS, MEAN_BANDS] = [7, 3]; // to each side
const FIRST_HOP_INPUT = 11; // from here on, the inputs are the same for all bands of a hop

// Interpolated, this is within 3e-7 of the cosine, and several times faster.
const TURN = 4096;
const COSINES = Float64Array.from({ length: TURN + 1 }, (_, i) => Math.cos((2 * Math.PI * i) / TURN));

/** @param {number} phase in 4,096ths of a turn */
function cosine(phase) {
  const whole = Math.floor(phase), i = whole & (TURN - 1);
  return COSINES[i] + (phase - whole) * (COSINES[i + 1] - COSINES[i]);
}

/** Step 1. One complex FFT serves two hops.
 * @param {Float64Array} signal @param {number} hops @param {Grid} grid */
function powers(signal, hops, { hop, fineEdges }) {
  const size = 2 * hop, span = signal.length, columns = fineEdges.length;
  const edges = Int32Array.of(floorDiv(fineEdges[0], 3), ...fineEdges);
  const taper = new Float64Array(size).map((_, n) => Math.sin((Math.PI * (n + 0.5)) / size) / Math.sqrt(hop));
  const fft = new Fft(size), { input } = fft;
  const spectra = new Float64Array(2 * hop + 2), power = new Float64Array(hops * columns);
  /** @type {(n: number) => number} */
  const sample = (n) => (n < 0 ? signal[-1 - n] : n < span ? signal[n] : -signal[2 * span - 1 - n]);
  for (let t = 0; t * hop < span; t += 2) {
    const both = (t + 1) * hop < span, start = t * hop - (hop >> 1);
    for (let n = 0; n < size; n++) {
      input[2 * n] = taper[n] * sample(start + n);
      input[2 * n + 1] = both ? taper[n] * sample(start + hop + n) : 0;
    }
    const z = fft.run();
    for (let k = 2 * edges[0]; k <= 2 * edges[columns]; k += 2) {
      const m = k ? 2 * size - k : 0, a = z[k], b = z[k + 1], c = z[m], d = z[m + 1];
      spectra[k] = ((a + c) * (a + c) + (b - d) * (b - d)) / 4;
      spectra[k + 1] = ((a - c) * (a - c) + (b + d) * (b + d)) / 4;
    }
    for (let side = 0; side <= +both; side++) {
      for (let column = 0; column < columns; column++) {
        const low = edges[column], high = edges[column + 1];
        let sum = (spectra[2 * low + side] + spectra[2 * high + side]) / 2;
        for (let k = low + 1; k < high; k++) sum += spectra[2 * k + side];
        power[(t + side) * columns + column] = sum / Math.max(high - low, 1);
      }
    }
  }
  return power;
}

/** Step 2. @param {Float64Array} power which it overwrites @param {number} columns */
function contrasts(power, columns) {
  const L = power, hops = L.length / columns;
  for (let at = 0; at < L.length; at += columns) {
    const floor = 2 ** -36 + (2 ** -20 * sumOf(L, at, at + columns)) / columns;
    for (let i = at; i < at + columns; i++) L[i] = Math.LOG2E * Math.log(L[i] + floor);
  }
  const M = new Float64Array(L.length), C = M.slice(), W = M.slice();
  const sums = new Float64Array(columns);
  /** @type {(t: number) => number} */
  const rowOf = (t) => clip(t, 0, hops - 1) * columns;
  for (let t = -MEAN_HOPS - 1; t < MEAN_HOPS; t++) {
    for (let c = 0; c < columns; c++) sums[c] += L[rowOf(t) + c];
  }
  for (let t = 0; t < hops; t++) {
    const at = t * columns, entering = rowOf(t + MEAN_HOPS), leaving = rowOf(t - MEAN_HOPS - 1);
    for (let c = 0; c < columns; c++) {
      sums[c] += L[entering + c] - L[leaving + c];
      M[at + c] = sums[c] / (2 * MEAN_HOPS + 1);
      C[at + c] = L[at + c] - M[at + c];
    }
    for (let c = 1; c < columns; c++) {
      let sum = 0;
      for (let k = c - MEAN_BANDS; k <= c + MEAN_BANDS; k++) sum += C[at + clip(k, 0, columns - 1)];
      W[at + c] = sum / (2 * MEAN_BANDS + 1);
    }
  }
  return { M, C, W };
}

/** @param {Float64Array} row @param {number} start @param {number} end */
function sumOf(row, start, end) {
  let sum = 0;
  for (let i = start; i < end; i++) sum += row[i];
  return sum;
}

/** Step 3: from the shares of blocks and bands to those of cells.
 * @param {Signal} signal @param {number} hops */
function cellShares({ shares, blocks, grid }, hops) {
  const { hop, rate, fineEdges, edgesHz, bands } = grid;
  const columns = fineEdges.length, cells = new Float64Array(hops * columns);
  const bandOf = fineEdges.map((high, c) => {
    const hz = c ? floorDiv((fineEdges[c - 1] + high) * rate, 4 * hop) : 0;
    return Math.min(edgesHz.findLastIndex((edge) => edge <= hz), bands - 1);
  });
  for (let t = 0, i = 0; t < hops; t++) {
    while (i + 1 < blocks.length && blocks[i + 1].start <= t * hop + hop / 2) i++;
    for (let c = 1; c < columns; c++) cells[t * columns + c] = shares[i * bands + bandOf[c]];
  }
  return cells;
}

/** The two layers, with phases in 4,096ths of a turn. */
class Layers {
  inputs = new Float64Array(INPUTS);
  held = new Float64Array(HIDDEN);
  hidden = new Float64Array(HIDDEN);

  /** @param {Int32Array} weights */
  constructor(weights) {
    this.first = Float64Array.from(weights.subarray(0, B), (weight) => (TURN / 2048) * weight);
    // A cosine and a sine of one angle are one cosine, whose phase goes into the bias.
    this.amplitudes = this.held.map((_, j) => Math.hypot(weights[V + j], weights[V + HIDDEN + j]));
    this.biases = this.held.map((_, j) => {
      const phase = Math.atan2(weights[V + HIDDEN + j], weights[V + j]) / (2 * Math.PI);
      return TURN * (weights[B + j] / 2048 - phase);
    });
    this.constant = weights[D];
  }

  /** `sums` become `base` plus the terms of the inputs from `start` up to `end`.
   * @param {Float64Array} sums @param {Float64Array} base @param {number} start @param {number} end */
  add(sums, base, start, end) {
    const { inputs, first: w } = this;
    let a = base[0], b = base[1], c = base[2], d = base[3];
    let e = base[4], f = base[5], g = base[6], h = base[7];
    for (let i = start; i < end; i++) {
      const input = inputs[i];
      const phase = (input < -1.5 ? -1.5 : input > 1.5 ? 1.5 : input) * (TURN / (2 * Math.PI));
      const cos = cosine(phase), sin = cosine(phase - TURN / 4);
      a += w[i] * cos + w[i + 16] * sin;
      b += w[i + 32] * cos + w[i + 48] * sin;
      c += w[i + 64] * cos + w[i + 80] * sin;
      d += w[i + 96] * cos + w[i + 112] * sin;
      e += w[i + 128] * cos + w[i + 144] * sin;
      f += w[i + 160] * cos + w[i + 176] * sin;
      g += w[i + 192] * cos + w[i + 208] * sin;
      h += w[i + 224] * cos + w[i + 240] * sin;
    }
    sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;
    sums[4] = e, sums[5] = f, sums[6] = g, sums[7] = h;
  }

  holdHopInputs() {
    this.add(this.held, this.biases, FIRST_HOP_INPUT, INPUTS);
  }

  output() {
    this.add(this.hidden, this.held, 0, FIRST_HOP_INPUT);
    let sum = this.constant;
    for (let j = 0; j < HIDDEN; j++) sum += this.amplitudes[j] * cosine(this.hidden[j]);
    return sum / 512;
  }
}

/**
 * @typedef {object} Signal
 * @property {Float64Array[]} rows a pair's channels, as step 5 first synthesises them
 * @property {Float64Array} shares of noise, by block and band
 * @property {import("./basis.js").Partition} blocks
 * @property {Grid} grid
 * @property {Int32Array} weights
 */

/** Step 4. @param {Float64Array[]} octaves of the pair, which it adds to @param {Signal} signal */
export function addEnvelope(octaves, signal) {
  const { fineBands } = signal.grid;
  const columns = fineBands + 1, hops = octaves[0].length / fineBands;
  const tables = signal.rows.map((row) => contrasts(powers(row, hops, signal.grid), columns));
  const shares = cellShares(signal, hops);
  const layers = new Layers(signal.weights), { inputs } = layers;
  tables.forEach(({ M, C, W }, side) => {
    const other = tables[1 - side]?.C, cells = octaves[side];
    const K = new Float64Array(hops).map((_, t) => {
      let sum = 2 * C[t * columns], total = 2;
      for (let i = t * columns + 1; i < (t + 1) * columns; i++) {
        const weight = (1 - shares[i]) * (1 - shares[i]);
        sum += weight * C[i];
        total += weight;
      }
      return sum / total;
    });
    for (let t = 0; t < hops; t++) {
      const earlier = Math.max(t - 1, 0), later = Math.min(t + 1, hops - 1);
      const at = t * columns, before = earlier * columns, after = later * columns;
      const meanM = sumOf(M, at + 1, at + columns) / fineBands;
      inputs[11] = sumOf(C, at + 1, at + columns) / fineBands / 2;
      inputs[12] = K[t] / 2;
      inputs[13] = (K[later] - K[earlier]) / 2;
      inputs[14] = (2 * K[t] - K[later] - K[earlier]) / 3;
      inputs[15] = (2 * C[at] - C[after] - C[before]) / 3;
      layers.holdHopInputs();
      for (let c = 1; c < columns; c++) {
        const share = shares[at + c];
        if (!share) continue;
        inputs[0] = C[at + c] / 3;
        inputs[1] = C[before + c] / 3;
        inputs[2] = C[after + c] / 3;
        inputs[3] = W[at + c] / 2;
        inputs[4] = W[before + c] / 2;
        inputs[5] = W[after + c] / 2;
        inputs[6] = (C[at + c - 1] + C[at + Math.min(c + 1, fineBands)]) / 6;
        inputs[7] = (M[at + c] - meanM) / 5;
        inputs[8] = 2 * share - 1;
        inputs[9] = other ? other[at + c] / 3 : 0;
        inputs[10] = (c - 1) / 28 - 1;
        cells[t * fineBands + c - 1] += Math.sqrt(share) * layers.output();
      }
    }
  });
}

// "Coefficients" in docs/format.md: magnitudes and signs, under their two networks.
//
// Sizes are below 2^28, so a weighted sum of sixteen fits 32 bits if it is shifted as unsigned.

import { decide } from "./entropy-network.js";
import { floorDiv, lg, times } from "./integers.js";
import { newContext } from "./range-coder.js";

/** @import { Block } from "./chunk.js" */
/** @import { RangeReader } from "./range-coder.js" */
/** @import { Weights } from "./weights.js" */

const PARITY_CHECKS = [
  [0o5, 0o2], [0o13, 0o4], [0o23, 0o4], [0o45, 0o10], [0o103, 0o24], [0o235, 0o126], [0o515, 0o362],
];
const FIRST_SHARED_INPUT = 15;
const NO_ROW = new Int32Array(0);
// Scratch space: a typed array costs too much to make for each block.
const [g, contexts, agreements] = [new Int32Array(15), new Int32Array(8), new Int32Array(3)];

/** @type {(value: number) => number} */
const sizeOf = (value) => Math.min(Math.abs(value), 2 ** 22 - 1) << 6;
/** @type {(value: number) => number} */
const h = (value) => lg(2 * (((value ^ (value >> 31)) - (value >> 31)) | 0) + 1);
/** @type {(row: Int32Array, n: number) => number} */
const entry = (row, n) => (n >= 0 && n < row.length ? row[n] : 0);

/** Fills `into` for the bins up to `top + 1`. Like all five rows, it has bin `n` at `n + 1`.
 * @param {Int32Array} row @param {number} length @param {number} top @param {Int32Array} into */
function stretch(row, length, top, into) {
  const count = row.length ? Math.min(top + 2, length) : 0;
  into.fill(0, count + 1, top + 3);
  if (row.length === length) return into.set(row.subarray(0, count), 1);
  const stride = floorDiv(65536 * row.length, length);
  const last = row.length - 1;
  for (let n = 0, exact = floorDiv(stride, 2) - 32768; n < count; n++, exact += stride) {
    const place = exact > 0 ? exact >>> 12 : 0;
    const i = place >> 4, part = place & 15;
    into[n + 1] = (row[i] * (16 - part) + row[i < last ? i + 1 : last] * part) >>> 4;
  }
}

/** Inputs 15 to 25.
 * @param {Block} block @param {Block} before @param {number} channel @param {number} band */
function sharedInputs(block, before, channel, band) {
  const steps = block.steps[channel], hint = block.hints[channel];
  return [
    (3 * band) >> 1,
    block.lgUnits,
    block === before ? 0 : 32 + block.lgUnits - before.lgUnits,
    32 + ((steps[band] - before.steps[channel][band]) >> 3),
    32 + ((steps[band] - steps[Math.max(band - 1, 0)]) >> 3),
    32 + ((steps[band] - steps[Math.min(band + 2, steps.length - 1)]) >> 3),
    8 * (block.bandwidths[channel] - 1 - band),
    21 * (+(band >= before.bandwidths[channel]) + 2 * (channel % 2)),
    ((64 * block.left) / block.length) | 0,
    ((64 * block.right) / block.length) | 0,
    21 * (+(hint.echo > 0) + 2 * +(hint.lag > 0)),
  ];
}

/** Fills in each block's `values`.
 * @param {RangeReader} reader @param {Block[]} blocks @param {Weights} weights */
export function readCoefficients(reader, blocks, weights) {
  const longest = Math.max(...blocks.map(({ length }) => length));
  const rows = times(5, () => new Int32Array(longest + 3));
  const [P, E, A, O, K] = rows;
  const coder = { reader, weights, rows, escapes: newContext() };
  /** @type {{sizes: Int32Array[], average: Int32Array, claim: number}[]} */
  const histories = blocks[0].values.map(() => ({ sizes: [], average: NO_ROW, claim: 0 }));
  blocks.forEach((block, i) =>
    histories.forEach((history, channel) => {
      const { length } = block;
      const top = block.bins[block.bandwidths[channel]];
      stretch(history.sizes[i - 1] ?? NO_ROW, length, top, P);
      stretch(history.sizes[i - 2 - block.hints[channel].echo] ?? NO_ROW, length, top, E);
      stretch(history.average, length, top, A);
      stretch(channel ? histories[channel - 1].sizes[i] : NO_ROW, length, top, O);
      K.fill(0, 0, top + 3);
      const before = blocks[Math.max(i - 1, 0)];
      const shared = times(block.bandwidths[channel], (b) => sharedInputs(block, before, channel, b));
      const sizes = readMagnitudes(coder, block, channel, shared);
      readSigns(coder, block, channel, shared, i ? before.values[channel] : NO_ROW);

      history.sizes.push(sizes);
      if (3 * length <= history.claim) {
        history.claim -= length;
      } else {
        history.claim = length;
        const average = (history.average = sizes.slice());
        if (i) for (let n = 0; n < top; n++) average[n] = (3 * A[n + 1] + sizes[n]) >> 2;
      }
    }),
  );
}

/** @typedef {{reader: RangeReader, weights: Weights, rows: Int32Array[], escapes: Int32Array}} Coder */

/** Returns their sizes.
 * @param {Coder} coder @param {Block} block @param {number} channel @param {number[][]} shared */
function readMagnitudes({ reader, weights, rows, escapes }, block, channel, shared) {
  const [P, E, A, O, K] = rows;
  const [check0, check1] = PARITY_CHECKS[weights.trellis];
  const network = weights.magnitudeNetwork;
  const { inputs, outputs } = network;
  const { bins } = block;
  const { lag } = block.hints[channel];
  const values = block.values[channel], sizes = new Int32Array(block.length);
  let last = P[1], second = last, near = last, far = last, pFar = last, oFar = O[1], eFar = E[1];
  let state = 0;
  for (let band = 0; band < shared.length; band++) {
    network.hold(FIRST_SHARED_INPUT, shared[band]);
    for (let n = bins[band], end = bins[band + 1]; n < end; n++) {
      const p = P[n + 1], pSides = P[n] + P[n + 2], a = A[n + 1], o = O[n + 1], e = E[n + 1];
      const lagged = lag > 0 && lag <= n;
      g[0] = (4 * last + 2 * second + 3 * near + 2 * p + pSides + 3 * a) >>> 4;
      g[1] = last;
      g[2] = second;
      g[3] = near;
      g[4] = far;
      g[5] = p;
      g[6] = pSides >> 1;
      g[7] = a;
      g[8] = (A[n + 2] + A[n + 3]) >> 1;
      g[9] = pFar;
      g[10] = (2 * o + O[n] + O[n + 2]) >> 2;
      g[11] = oFar;
      g[12] = e;
      g[13] = (E[n] + E[n + 2]) >> 1;
      g[14] = eFar;
      // One call in a loop is inlined, where fifteen would not be.
      for (let k = 0; k < 15; k++) g[k] = lg(g[k] + 4);
      const base = g[0], shift = Math.max((base >> 3) - 8, 0), z = 32 - base, y = z + g[4] - g[14];
      inputs[0] = base - 8 * shift - 16;
      for (let k = 1; k <= 8; k++) inputs[k] = z + g[k];
      inputs[9] = 32 + g[4] - g[9];
      inputs[10] = 32 + g[10] - g[11];
      inputs[11] = 32 + ((g[11] - base) >> 1);
      inputs[12] = y + g[12];
      inputs[13] = y + g[13];
      inputs[14] = lagged ? z + lg(4 + ((2 * K[n - lag + 1] + K[n - lag] + K[n - lag + 2]) >> 2)) : 32;
      const odd = state & 1;
      network.run(4 * odd, 4 * odd + 4);

      let index = readCoarse(reader, outputs, 4 * odd);
      if (index === 12) index += reader.natural(escapes);
      if (shift) index = index * (1 << shift) + reader.bits(shift);
      index = Math.min(index, 2 ** 28) | 0;
      const size = (sizes[n] = sizeOf((values[n] = Math.max(2 * index - odd, 0))));

      if (lag) K[n + 1] = (size + (lagged ? K[n - lag + 1] : size)) >> 1;
      near = (second + 3 * near) >> 2;
      second = last;
      last = size;
      far += (size - far) >> 4;
      pFar += (p - pFar) >> 4;
      oFar += (o - oFar) >> 4;
      eFar += (e - eFar) >> 4;
      state = (state ^ (-odd & check0) ^ (-(index & 1) & check1)) >> 1;
    }
  }
  return sizes;
}

/** @param {RangeReader} reader @param {Int32Array} u @param {number} at where its four logits are */
function readCoarse(reader, u, at) {
  for (let d = 0; d < 12; d++) {
    const logit = d < 3 ? u[at + d] : u[at + 2] + (((u[at + 3] - u[at + 2]) * Math.min(d - 2, 8)) >> 3);
    if (!decide(reader, logit)) return d;
  }
  return 12;
}

/** @param {Coder} coder @param {Block} block @param {number} channel @param {number[][]} shared
 * @param {Int32Array} previous the values of the channel's previous block */
function readSigns({ reader, weights }, block, channel, shared, previous) {
  const network = weights.signNetwork;
  const { inputs, outputs } = network;
  const { bins, length } = block;
  const values = block.values[channel], other = channel ? block.values[channel - 1] : NO_ROW;
  agreements.fill(0);
  for (let band = 0, heldBand = -1; band < shared.length; band++) {
    for (let n = bins[band], end = bins[band + 1]; n < end; n++) {
      if (!values[n]) continue;
      if (heldBand !== band) network.hold(FIRST_SHARED_INPUT, shared[(heldBand = band)]);
      const place = (((32 * (2 * n + 1) * previous.length) / length) | 0) - 32;
      for (let k = 0; k < 3; k++) contexts[k] = entry(values, n - 1 - k);
      for (let k = 3, i = (place >> 6) - 1; k < 7; k++, i++) {
        contexts[k] = Math.imul(1 - 2 * (i & 1), entry(previous, i));
      }
      contexts[7] = entry(other, n);
      const own = h(values[n]), z = 32 - own;
      for (let k = 0; k < 8; k++) inputs[k] = z + h(contexts[k]);
      inputs[8] = own;
      inputs[9] = z + h(entry(values, n + 1));
      inputs[10] = z + h(entry(values, n + 2));
      inputs[11] = place & 63;
      for (let k = 0; k < 3; k++) inputs[12 + k] = 32 + (agreements[k] >> 4);
      network.run();

      let logit = 0;
      for (let k = 0; k < 8; k++) logit += Math.imul(outputs[k], signOf(contexts[k]));
      const sign = 2 * decide(reader, logit) - 1;
      values[n] *= sign;
      for (let k = 0; k < 3; k++) {
        agreements[k] += (Math.imul(512 * sign, signOf(contexts[k < 2 ? k : 7])) - agreements[k]) >> 4;
      }
    }
  }
}

/** Without a branch, which could not be predicted. @type {(value: number) => number} */
const signOf = (value) => (value >> 31) | ((0 - value) >>> 31);

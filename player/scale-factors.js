// "A field of scale factors" in docs/format.md: the steps, and the noise.

import { decide } from "./entropy-network.js";
import { MAX_FACTOR } from "./grid.js";
import { clip, floorDiv, times } from "./integers.js";
import { newContext } from "./range-coder.js";

/** @import { Block } from "./chunk.js" */
/** @import { RangeReader } from "./range-coder.js" */
/**
 * @typedef {object} Field
 * @property {"steps" | "noise"} of the rows of each block that it fills
 * @property {number} leastBins of a cell
 * @property {number} leastBands
 * @property {number[][]} bandwidths by block and channel
 * @property {import("./entropy-network.js").EntropyNetwork | null} network
 * @property {(block: Block, channel: number, low: number, high: number) =>
 *   {kind: number, anchor: number, quantum: number}} cell
 */

const TAPS = [
  [143, 25, 31, 52, 35, 0, 0, 0, 53, 0, 0, -13],
  [89, 22, 16, 33, 8, 119, 64, 0, 30, -49, 0, -17],
  [96, 79, 47, 94, 31, 0, 0, 0, 83, 0, 0, -35],
  [64, 51, 30, 78, 29, 41, 45, 0, 71, -1, 0, -58],
  [64, 47, 9, 37, 21, 0, 0, 73, 26, 0, 70, -81],
  [49, 33, 6, 42, 14, 47, 19, 48, 29, 5, 67, -68],
];
const FEATURES = 12;

/** @param {number} bands */
function newHistory(bands) {
  const [latest, slow, change, anchor, activity, miss] = times(6, () => new Int32Array(bands));
  return { known: false, latest, slow, change, anchor, activity, miss };
}

/** @param {Int32Array} row @param {number} low @param {number} high */
function mean(row, low, high) {
  let sum = 0;
  for (let band = low; band < high; band++) sum += row[band];
  return floorDiv(sum, high - low) | 0;
}

/** @param {RangeReader} reader @param {Block[]} blocks @param {Field} field */
export function readScaleFactors(reader, blocks, field) {
  const bands = blocks[0].bins.length - 1;
  const coder = {
    reader,
    field,
    contexts: times(15, newContext),
    filters: TAPS.map((taps) => Int32Array.from(taps, (tap) => 256 * tap)),
    histories: blocks[0].steps.map(() => newHistory(bands)),
    noPartner: newHistory(bands),
    features: new Int32Array(FEATURES).fill(32),
  };
  blocks.forEach((block, i) =>
    field.bandwidths[i].forEach((bandwidth, channel) =>
      readRow(coder, block, blocks[Math.max(i - 1, 0)], channel, bandwidth),
    ),
  );
}

/** @typedef {ReturnType<typeof newHistory>} History */
/**
 * @param {{reader: RangeReader, field: Field, contexts: Int32Array[], filters: Int32Array[],
 *   histories: History[], noPartner: History, features: Int32Array}} coder
 * @param {Block} block @param {Block} before @param {number} channel @param {number} bandwidth
 */
function readRow(coder, block, before, channel, bandwidth) {
  const { reader, field, contexts, features: f } = coder;
  const { network } = field;
  const own = coder.histories[channel];
  const partner = channel % 2 ? coder.histories[channel - 1] : coder.noPartner;
  const { known, latest } = own;
  const { bins } = block;
  const bands = latest.length, stored = block[field.of][channel];
  let lower = known ? latest[0] : 1500;
  let change = 0, drift = 0, lowerSlow = 0, otherChange = 0, activity = 0, miss = 0;
  for (let low = 0, high; low < bandwidth; low = high) {
    high = Math.min(low + field.leastBands, bandwidth);
    while (high < bandwidth && bins[high] - bins[low] < field.leastBins) high++;
    const { kind, anchor, quantum } = field.cell(block, channel, low, high);
    const base = known ? mean(latest, low, high) : lower;
    f[0] = change;
    f[1] = drift;
    f[2] = lower - base;
    f[3] = known ? mean(own.slow, low, high) - base : 0;
    f[4] = known ? latest[Math.min(high, bands - 1)] - base : 0;
    f[5] = mean(partner.change, low, high);
    f[6] = partner.known ? mean(partner.latest, low, high) - base : 0;
    f[7] = anchor ? anchor - base : 0;
    f[8] = 0 - lowerSlow;
    f[9] = otherChange;
    f[10] = anchor && own.anchor[low] ? anchor - own.anchor[low] : 0;

    let factor = anchor;
    if (kind === 3) {
      activity = miss = 0;
    } else {
      const filter = 2 * kind + (channel % 2), taps = coder.filters[filter];
      let sum = 32768, energy = 20000;
      for (let i = 0; i < FEATURES; i++) {
        sum += taps[i] * f[i];
        energy += f[i] * f[i];
      }
      const expected = base + (floorDiv(sum, 65536) | 0);
      let correction;
      if (network) {
        const { inputs } = network;
        const step = field.of === "noise" ? block.steps[channel][low] : 0;
        for (let i = 0; i <= 10; i++) inputs[i] = 32 + (f[i] >> 3);
        inputs[11] = 32 + ((expected - base) >> 2);
        inputs[12] = 12 * filter;
        inputs[13] = (3 * low) >> 1;
        inputs[14] = block.lgUnits;
        inputs[15] = 32 + block.lgUnits - before.lgUnits;
        inputs[16] = activity;
        inputs[17] = own.activity[low];
        inputs[18] = (expected - 1000) >> 4;
        inputs[19] = 32 + (miss >> 3);
        inputs[20] = 32 + (own.miss[low] >> 3);
        inputs[21] = 32 + (partner.miss[low] >> 3);
        inputs[22] = quantum >> 1;
        inputs[23] = step ? 32 + ((step - expected) >> 3) : 0;
        inputs[24] = 32 + 3 * (low - block.bandwidths[channel]);
        inputs[25] = 21 * (+known + 2 * +(low === 0));
        network.run();
        correction = readCorrection(reader, network.outputs, contexts[0]);
      } else {
        const busy = Math.min((activity + own.activity[low] + partner.activity[low] + 3) >> 3, 4);
        correction = reader.integer(contexts[5 * kind + busy]);
      }
      factor = clip(expected + correction * quantum, 1, MAX_FACTOR) | 0;
      miss = factor - expected;
      activity = (activity + 12 * Math.min(Math.abs(correction), 4)) >> 1;
      const pull = floorDiv(miss * 2 ** 20, energy);
      for (let i = 0; i < FEATURES; i++) {
        taps[i] = clip(taps[i] + floorDiv(pull * f[i] + 512, 1024), -(2 ** 17), 2 ** 17);
      }
    }

    change = known ? factor - base : 0;
    drift = low ? (drift + f[0]) >> 1 : change;
    lower = factor;
    lowerSlow = f[3];
    otherChange = f[5];
    for (let b = low, end = high < bandwidth ? high : bands; b < end; b++) {
      const moved = clip(b < high || !known ? factor : latest[b] + drift, 1, MAX_FACTOR);
      own.slow[b] = known ? (3 * own.slow[b] + moved + 2) >> 2 : moved;
      own.activity[b] = (own.activity[b] + activity) >> 1;
      latest[b] = moved;
      own.change[b] = change;
      own.anchor[b] = anchor;
      own.miss[b] = miss;
      if (kind === 0 || (b < high && kind !== 3)) stored[b] = moved;
    }
    own.known = true;
  }
}

/** @param {RangeReader} reader @param {Int32Array} logits @param {Int32Array} escapes */
function readCorrection(reader, logits, escapes) {
  if (!decide(reader, logits[0])) return 0;
  const negative = decide(reader, logits[1]);
  let size = 1;
  while (size <= 8 && decide(reader, logits[1 + 3 * negative + Math.min(size, 3)])) size++;
  if (size > 8) size += reader.natural(escapes);
  return negative ? -size : size;
}

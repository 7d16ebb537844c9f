// "A chunk" in docs/format.md: from its bytes to its symbols.

import { readCoefficients } from "./coefficients.js";
import { check } from "./errors.js";
import { MAX_FACTOR, TILE_HOPS } from "./grid.js";
import { clip, floorDiv, lg, times } from "./integers.js";
import { newContext, newSlots, RangeReader } from "./range-coder.js";
import { readScaleFactors } from "./scale-factors.js";

/** @import { Grid } from "./grid.js" */
/** @import { Weights } from "./weights.js" */
/** @typedef {ReturnType<typeof newBlock>} Block */
/** @typedef {ReturnType<typeof readChunk>} Chunk */

/** @type {(n: number) => boolean} */
const isSmooth = (n) => n === 1 || [2, 3, 5, 7].some((p) => n % p === 0 && isSmooth(n / p));
const LENGTHS = times(256, (i) => i + 1).filter(isSmooth);
const OVERLAPS = [0, 1, 2, 3, 4, 6, 8, 10, 12, 16, 20, 24, 32, 40, 48, 64, 80, 96, 128, 192, 256];

/** Lengths and overlaps are in frames. Each array is by channel, but `angles` is by pair.
 * @param {Grid} grid @param {number} start @param {number} length */
function newBlock(grid, start, length) {
  const { channels, bands } = grid;
  return {
    start,
    length,
    lgUnits: lg(length / grid.unit),
    left: 0,
    right: 0,
    bins: grid.bins(length),
    angles: times(channels >> 1, () => new Uint8Array(bands)),
    bandwidths: times(channels, () => 0),
    hints: times(channels, () => ({ echo: 0, lag: 0 })),
    steps: times(channels, () => new Int16Array(bands)),
    values: times(channels, () => new Int32Array(length)),
    noise: times(channels, () => new Int16Array(bands)),
  };
}

/** @param {Uint8Array} bytes @param {number} index @param {Grid} grid @param {Weights} weights */
export function readChunk(bytes, index, grid, weights) {
  const { perceptual, newTools, factorNetwork: network } = weights;
  const { start, span } = grid.extent(index, newTools ? 2 * grid.hop : 0);
  const reader = new RangeReader(bytes);
  const hinted = reader.bits(1);
  const offset = reader.bits(5) - 16;
  const step = perceptual ? 0 : reader.field("the step", 12, 0, MAX_FACTOR);
  const fields = perceptual ? readFields(reader) : null;

  const blocks = readBlocks(reader, grid, span);
  readAngles(reader, blocks);
  const bandwidths = readBandwidths(reader, grid, blocks);
  blocks.forEach((block, i) => (block.bandwidths = bandwidths[i]));
  if (hinted) readHints(reader, blocks);
  if (fields) {
    const cell = () => ({ kind: 0, anchor: 0, quantum: fields.stepQuantum });
    readScaleFactors(reader, blocks, { ...fields.stepCell, bandwidths, network, cell, of: "steps" });
  } else {
    for (const block of blocks) for (const steps of block.steps) steps.fill(step);
  }
  readCoefficients(reader, blocks, weights);
  if (fields) {
    readScaleFactors(reader, blocks, {
      ...fields.noiseCell,
      bandwidths: readBandwidths(reader, grid, blocks),
      network,
      cell: noiseCells(fields),
      of: "noise",
    });
  }
  const predicted = newTools && reader.bits(1) === 1;
  const quantum = perceptual ? reader.bits(8) : 0;
  const tiles = Math.ceil(span / grid.hop / TILE_HOPS);
  const wavelets = quantum ? readWavelets(reader, grid, tiles) : [];
  return { index, start, span, offset, blocks, predicted, quantum, tiles, wavelets };
}

/** @param {RangeReader} reader */
function readFields(reader) {
  const cell = () => ({ leastBins: 1 + reader.bits(4), leastBands: 1 + reader.bits(2) });
  return {
    stepQuantum: 8 + reader.bits(6),
    stepCell: cell(),
    noiseQuantum: 8 + reader.bits(6),
    betweenQuantum: 8 + reader.bits(6),
    noiseCell: cell(),
    dense: 1 + reader.bits(4),
  };
}

/** @param {RangeReader} reader @param {Grid} grid @param {number} span */
function readBlocks(reader, grid, span) {
  const contexts = times(3, newContext);
  const blocks = [];
  for (let start = 0, octave = 4; start < span; ) {
    octave += reader.integer(contexts[0]);
    check(octave >= 0 && octave <= 8, "a block's octave is out of range");
    const length = grid.unit * LENGTHS[LENGTHS.indexOf(1 << octave) + reader.natural(contexts[1])];
    check(start + length <= span, "a block's length is out of range");
    blocks.push(newBlock(grid, start, length));
    start += length;
  }
  for (let i = 0; i <= blocks.length; i++) {
    const [before, after] = [blocks[i - 1], blocks[i]];
    const room = Math.min(
      before && after ? 128 * grid.unit : grid.overlap,
      after ? after.length : Infinity,
      before ? before.length - before.left : Infinity,
    );
    const largest = OVERLAPS.findLastIndex((halves) => halves * grid.unit <= 2 * room);
    const place = largest - reader.natural(contexts[2]);
    check(place >= 0, "an overlap is out of range");
    const overlap = OVERLAPS[place] * (grid.unit >> 1);
    if (before) before.right = overlap;
    if (after) after.left = overlap;
  }
  return blocks;
}

/** @param {RangeReader} reader @param {Block[]} blocks */
function readAngles(reader, blocks) {
  const [slots, context] = [newSlots(3), newContext()];
  blocks.forEach((block, i) =>
    block.angles.forEach((angles, pair) => {
      if (i) angles.set(blocks[i - 1].angles[pair]);
      if (i && !reader.adaptive(slots, 0)) return;
      for (let band = 0, isNew = 0; band < angles.length; band++) {
        isNew = i ? reader.adaptive(slots, 1 + isNew) : 1;
        if (isNew) angles[band] = ((band ? angles[band - 1] : 8) + reader.integer(context)) & 31;
      }
    }),
  );
}

/** @param {RangeReader} reader @param {Grid} grid @param {Block[]} blocks */
function readBandwidths(reader, { bands, channels }, blocks) {
  const contexts = times(2, newContext);
  let latest = times(channels, () => bands);
  return blocks.map(
    () => (latest = latest.map((was, c) => clip(was + reader.integer(contexts[c % 2]), 0, bands))),
  );
}

/** @param {RangeReader} reader @param {Block[]} blocks */
function readHints(reader, blocks) {
  const contexts = times(2, newContext);
  for (const hint of blocks.flatMap((block) => block.hints)) {
    hint.echo = reader.natural(contexts[0]);
    hint.lag = Math.min(reader.natural(contexts[1]), 255);
  }
}

/** @param {ReturnType<typeof readFields>} fields
 * @returns {import("./scale-factors.js").Field["cell"]} */
function noiseCells({ noiseQuantum, betweenQuantum, dense }) {
  return ({ bins, bandwidths, steps, values, lgUnits }, channel, low, high) => {
    const above = low >= bandwidths[channel];
    const quantum = floorDiv((above ? noiseQuantum : betweenQuantum) * (96 - lgUnits), 64);
    if (above) return { kind: 1, anchor: 0, quantum };
    const width = bins[high] - bins[low];
    let coded = 0;
    for (let n = bins[low]; n < bins[high]; n++) if (values[channel][n]) coded++;
    const anchor = Math.max(steps[channel][low] - 24 - lg(width + 1) + lg(coded + 1), 1);
    return { kind: 16 * coded >= dense * width ? 3 : 2, anchor, quantum };
  };
}

/** For each channel, its tiles' rows of fine bands, one after the other.
 * @param {RangeReader} reader @param {Grid} grid @param {number} tiles */
function readWavelets(reader, { channels, fineBands }, tiles) {
  const [slots, contexts] = [newSlots(16), times(8, newContext)];
  const wavelets = times(channels, () => new Int16Array(tiles * TILE_HOPS * fineBands));
  const usuals = times(channels, () => times(5, () => new Int32Array(fineBands).fill(64)));
  /** @type {(wavelet: number) => number} */
  const size = (wavelet) => Math.min(Math.abs(wavelet), 6);
  for (let top = 0; top < wavelets[0].length; top += TILE_HOPS * fineBands) {
    wavelets.forEach((own, channel) => {
      for (let row = 0; row < TILE_HOPS; row++) {
        const usual = usuals[channel][32 - Math.clz32(row)];
        const [first, parent] = [top + row * fineBands, top + (row >> 1) * fineBands];
        for (let b = 0, at = first; b < fineBands; b++, at++) {
          let near = b > 0 ? 2 * size(own[at - 1]) + size(own[first + (b >> 1)]) : 0;
          if (b > 1) near += size(own[at - 2]);
          if (row) near += size(own[parent + b]) + size(own[at - fineBands]);
          if (channel % 2) near += size(wavelets[channel - 1][at]);
          const slot = Math.min((lg(16 * near + usual[b] + 4) - 16) >> 2, 15);
          if (reader.adaptive(slots, slot)) {
            const magnitude = Math.min(1 + reader.natural(contexts[slot >> 1]), 4095);
            own[at] = reader.bits(1) ? -magnitude : magnitude;
          }
          usual[b] += (256 * size(own[at]) - usual[b]) >> 4;
        }
      }
    });
  }
  return wavelets;
}

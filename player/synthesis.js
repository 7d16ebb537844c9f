// "Synthesis" in docs/format.md: from a chunk's symbols to its audio.

import { Basis, evenBlocks } from "./basis.js";
import { addEnvelope } from "./envelope-network.js";
import { addWavelets, applyGains } from "./gains.js";
import { MAX_FACTOR, TILE_HOPS } from "./grid.js";
import { floorDiv, times } from "./integers.js";

/** @import { Chunk } from "./chunk.js" */
/** @import { Grid } from "./grid.js" */

const AMPLITUDES = Float64Array.from({ length: MAX_FACTOR + 1 }, (_, l) => 2 ** ((l - 2048) / 64));

export class Synthesis {
  /** @param {Grid} grid @param {import("./weights.js").Weights} weights */
  constructor(grid, weights) {
    this.grid = grid;
    this.weights = weights;
    this.basis = new Basis(weights.steepness);
  }

  /** Each channel, from the grid's overlap before the chunk's span to as far after it.
   * @param {Chunk} chunk */
  render(chunk) {
    const { channels } = this.grid;
    const pairs = times(Math.ceil(channels / 2), (pair) => this.#renderPair(chunk, pair));
    return pairs.flat();
  }

  /** @param {Chunk} chunk @param {number} pair */
  #renderPair(chunk, pair) {
    const { grid, basis, weights } = this;
    const { span, blocks } = chunk;
    const count = Math.min(grid.channels - 2 * pair, 2);
    const padded = times(count, () => new Float64Array(span + 2 * grid.overlap));
    const rows = padded.map((row) => row.subarray(grid.overlap, grid.overlap + span));
    const noise = new Float64Array(blocks.length * grid.bands), coded = noise.slice();
    rows.forEach((row, side) => {
      const channel = 2 * pair + side;
      if (blocks.some((block) => block.noise[channel].some(Boolean))) this.#fillCarrier(row, chunk, channel);
      dequantise(row, chunk, channel, { noise, coded });
    });
    if (count === 2) rotate(rows, chunk, pair);
    for (const row of rows) basis.synthesise(row, blocks);

    if (chunk.predicted || chunk.quantum) {
      const octaves = rows.map(() => new Float64Array(chunk.tiles * TILE_HOPS * grid.fineBands));
      if (chunk.predicted) {
        const shares = noise.map((energy, i) => energy / (energy + coded[i] + 0.5e-30 * count));
        addEnvelope(octaves, { rows, shares, blocks, grid, weights: weights.envelopeWeights });
      }
      if (chunk.quantum) {
        addWavelets(octaves, chunk.wavelets.slice(2 * pair, 2 * pair + 2), chunk.quantum, grid);
      }
      rows.forEach((row, side) => applyGains(row, octaves[side], grid, basis));
    }
    // The chunk's own blocks differ from the inner ones only at its ends.
    return padded.map((row) => {
      basis.unfold(row, grid.overlap, blocks[0].left);
      basis.unfold(row, grid.overlap + span, blocks[blocks.length - 1].right);
      return scaled(row, weights.scale);
    });
  }

  /** @param {Float64Array} row @param {Chunk} chunk @param {number} channel */
  #fillCarrier(row, { index, span, blocks }, channel) {
    const seed = Math.imul(4 * index + (channel >> 1), 1048583);
    fillSigns(row, 0, span, seed, channel % 2);
    this.basis.synthesise(row, evenBlocks(2 * this.grid.unit, span));
    this.basis.analyse(row, blocks);
    for (const { start, length } of blocks) {
      const low = Math.min(floorDiv(1500 * length, this.grid.rate), length);
      fillSigns(row, start, start + low, seed, channel % 2);
    }
  }
}

/** @type {(row: Float64Array, start: number, end: number, seed: number, side: number) => void} */
function fillSigns(row, start, end, seed, side) {
  for (let place = start; place < end; place += 2) {
    let x = Math.imul(seed + (place >> 1), 0x2c1b3c6d);
    x = Math.imul(x ^ (x >>> 15), 0x297a2d39);
    x = Math.imul(x ^ (x >>> 13), 0x2c1b3c6d);
    const a = (x >> 31) | 1, b = ((x << 1) >> 31) | 1, c = ((x << 2) >> 31) | 1;
    row[place] = side ? b * c : a;
    if (place + 1 < end) row[place + 1] = side ? -a * c : b;
  }
}

/** Turns the carrier into coefficients, and adds to each block and band's two energies.
 * @param {Float64Array} row @param {Chunk} chunk @param {number} channel
 * @param {{noise: Float64Array, coded: Float64Array}} energies */
function dequantise(row, { blocks, offset }, channel, energies) {
  let cell = 0;
  for (const block of blocks) {
    const { start, bins } = block;
    const values = block.values[channel], steps = block.steps[channel], noise = block.noise[channel];
    for (let band = 0; band < steps.length; band++, cell++) {
      const step = AMPLITUDES[steps[band]], level = noise[band] ? AMPLITUDES[noise[band]] : 0;
      let zeros = 0, coded = 0;
      for (let n = bins[band], end = bins[band + 1]; n < end; n++) {
        const value = values[n];
        if (value) {
          const coefficient = (value + (((value >> 31) | 1) * offset) / 64) * step;
          row[start + n] = coefficient;
          coded += coefficient * coefficient;
        } else {
          row[start + n] *= level;
          zeros++;
        }
      }
      energies.noise[cell] += zeros * level * level;
      energies.coded[cell] += coded;
    }
  }
}

/** @param {Float64Array[]} rows @param {Chunk} chunk @param {number} pair */
function rotate([first, second], { blocks }, pair) {
  for (const { start, bins, angles } of blocks) {
    for (let band = 0; band < bins.length - 1; band++) {
      const angle = (Math.PI * angles[pair][band]) / 32, cos = Math.cos(angle), sin = Math.sin(angle);
      for (let n = start + bins[band], end = start + bins[band + 1]; n < end; n++) {
        const a = first[n], b = second[n];
        first[n] = a * cos - b * sin;
        second[n] = b * cos + a * sin;
      }
    }
  }
}

/** A forged scale could overflow a float, so it saturates far above any real audio.
 * @param {Float64Array} row @param {number} scale */
function scaled(row, scale) {
  const samples = new Float32Array(row.length);
  for (let i = 0; i < row.length; i++) {
    const sample = row[i] * scale;
    samples[i] = Math.abs(sample) < 1e30 ? sample : Math.sign(sample) * 1e30;
  }
  return samples;
}

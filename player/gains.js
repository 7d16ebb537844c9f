// Step 5 of "Synthesis" in docs/format.md. Gains are in octaves, by hop and then fine band.

import { evenBlocks } from "./basis.js";
import { TILE_HOPS } from "./grid.js";
import { clip } from "./integers.js";

/** @import { Grid } from "./grid.js" */

/** Each is `first` from `low` up to `middle`, and `second` from there up to `high`.
 * @param {number} places */
function haarFunctions(places) {
  const functions = [{ low: 0, middle: places, high: places, first: places ** -0.5, second: 0 }];
  const queue = [[0, places]];
  for (const [low, high] of queue) {
    if (high - low < 2) continue;
    const middle = (low + high) >> 1;
    const [ratio, norm] = [Math.sqrt((high - middle) / (middle - low)), Math.sqrt(high - low)];
    functions.push({ low, middle, high, first: ratio / norm, second: -1 / ratio / norm });
    queue.push([low, middle], [middle, high]);
  }
  return functions;
}

/** @param {Float64Array[]} octaves of a pair @param {Int16Array[]} wavelets of the same pair
 * @param {number} quantum @param {Grid} grid */
export function addWavelets(octaves, wavelets, quantum, { fineBands }) {
  const [overHops, overBands] = [haarFunctions(TILE_HOPS), haarFunctions(fineBands)];
  const scale = quantum / 32 / Math.sqrt(wavelets.length);
  const profile = new Float64Array(fineBands);
  const [sum, difference] = wavelets;
  octaves.forEach((cells, side) => {
    for (let row = 0; row * fineBands < cells.length; row++) {
      profile.fill(0);
      for (let k = 0, at = row * fineBands; k < fineBands; k++, at++) {
        const wavelet = sum[at] + (difference ? (1 - 2 * side) * difference[at] : 0);
        if (!wavelet) continue;
        const { low, middle, high, first, second } = overBands[k];
        for (let b = low; b < high; b++) profile[b] += wavelet * (b < middle ? first : second);
      }
      const { low, middle, high, first, second } = overHops[row % TILE_HOPS];
      for (let t = low; t < high; t++) {
        const weight = scale * (t < middle ? first : second);
        const at = (row - (row % TILE_HOPS) + t) * fineBands;
        for (let b = 0; b < fineBands; b++) cells[at + b] += weight * profile[b];
      }
    }
  });
}

/** @param {Float64Array} signal @param {Float64Array} octaves @param {Grid} grid
 * @param {import("./basis.js").Basis} basis */
export function applyGains(signal, octaves, { hop, fineEdges, fineBands }, basis) {
  const hops = evenBlocks(hop, signal.length);
  basis.analyse(signal, hops);
  for (let start = 0, cell = 0; start < signal.length; start += hop) {
    for (let b = 0; b < fineBands; b++, cell++) {
      const gain = Math.exp(Math.LN2 * clip(octaves[cell], -8, 8));
      for (let n = start + fineEdges[b], end = start + fineEdges[b + 1]; n < end; n++) signal[n] *= gain;
    }
  }
  basis.synthesise(signal, hops);
}

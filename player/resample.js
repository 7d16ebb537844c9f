// For the rates that a browser will not play. It keeps no state, so any range can be read.

import { clip } from "./integers.js";

/** Gives `count` frames of each channel from `start` on, with silence outside the recording.
 * @typedef {(start: number, count: number) => Promise<Float32Array<ArrayBuffer>[]>} ReadAudio */

const ZEROS = 24; // of the sinc, to each side
const STEPS = 512; // of the table, from one zero to the next
const PASSBAND = 0.92; // leaves the filter room to fall before aliases begin

const SINC = Float32Array.from({ length: ZEROS * STEPS + 2 }, (_, i) => {
  const x = (Math.PI * i) / STEPS;
  const blackman = 0.42 + 0.5 * Math.cos(x / ZEROS) + 0.08 * Math.cos((2 * x) / ZEROS);
  return i ? (blackman * Math.sin(x)) / x : 1;
});

/** The nearest rate that every browser plays. @param {number} rate */
export const playableRate = (rate) => clip(rate, 8000, 96_000);

/** @param {ReadAudio} read @param {number} from @param {number} to
 * @param {number} band the rate whose bandwidth is kept @returns {ReadAudio} */
export function resampled(read, from, to, band = to) {
  if (from === to && band >= from) return read;
  const cutoff = (PASSBAND * Math.min(from, to, band)) / from, reach = ZEROS / cutoff;
  return async (start, count) => {
    const first = Math.floor((start * from) / to - reach);
    const rows = await read(first, Math.ceil((count * from) / to + 2 * reach) + 2);
    return rows.map((row) => {
      const output = new Float32Array(count);
      for (let n = 0; n < count; n++) {
        const centre = ((start + n) * from) / to - first;
        let sum = 0;
        for (let k = Math.ceil(centre - reach); k <= centre + reach; k++) {
          const place = Math.abs(k - centre) * cutoff * STEPS, i = place | 0;
          sum += row[k] * (SINC[i] + (place - i) * (SINC[i + 1] - SINC[i]));
        }
        output[n] = cutoff * sum;
      }
      return output;
    });
  };
}

// The FFT and the DCT-IV, for lengths whose prime factors are 2, 3, 5 and 7.
// Complex numbers are interleaved: real, imaginary, real, and so on.

/** @type {(count: number, angle: (index: number) => number) => Float64Array} */
function phasors(count, angle) {
  const table = new Float64Array(2 * count);
  for (let i = 0; i < count; i++) {
    table[2 * i] = Math.cos(angle(i));
    table[2 * i + 1] = -Math.sin(angle(i));
  }
  return table;
}

/** One pass of Stockham's FFT, from `x` to `y`, over groups of `stride` array entries.
 * @typedef {(x: Float64Array, y: Float64Array, roots: Float64Array, stride: number,
 *   radix: number) => void} Pass */

/** @type {Pass} */
function passOfFour(x, y, roots, stride) {
  const quarter = x.length >> 2;
  for (let from = 0; from < quarter; from += stride) {
    const w1r = roots[from], w1i = roots[from + 1];
    const w2r = roots[2 * from], w2i = roots[2 * from + 1];
    const w3r = roots[3 * from], w3i = roots[3 * from + 1];
    for (let a = from, to = 4 * from; a < from + stride; a += 2, to += 2) {
      const b = a + quarter, c = b + quarter, d = c + quarter;
      const ar = x[a], ai = x[a + 1], br = x[b], bi = x[b + 1];
      const cr = x[c], ci = x[c + 1], dr = x[d], di = x[d + 1];
      const sr = ar + cr, si = ai + ci, tr = ar - cr, ti = ai - ci;
      const ur = br + dr, ui = bi + di, vr = bi - di, vi = dr - br;
      const to1 = to + stride, to2 = to1 + stride, to3 = to2 + stride;
      y[to] = sr + ur;
      y[to + 1] = si + ui;
      y[to1] = (tr + vr) * w1r - (ti + vi) * w1i;
      y[to1 + 1] = (tr + vr) * w1i + (ti + vi) * w1r;
      y[to2] = (sr - ur) * w2r - (si - ui) * w2i;
      y[to2 + 1] = (sr - ur) * w2i + (si - ui) * w2r;
      y[to3] = (tr - vr) * w3r - (ti - vi) * w3i;
      y[to3 + 1] = (tr - vr) * w3i + (ti - vi) * w3r;
    }
  }
}

/** Always the last pass, so it needs no twiddles. @type {Pass} */
function passOfTwo(x, y, _, stride) {
  for (let a = 0; a < stride; a++) {
    const first = x[a], second = x[a + stride];
    y[a] = first + second;
    y[a + stride] = first - second;
  }
}

/** Outputs `k` and `radix - k` share their sums. @type {Pass} */
function oddPass(x, y, roots, stride, radix) {
  const part = (x.length / radix) | 0;
  for (let from = 0; from < part; from += stride) {
    for (let a = from, to = radix * from; a < from + stride; a += 2, to += 2) {
      let sumR = x[a], sumI = x[a + 1];
      for (let k = 1; 2 * k < radix; k++) {
        let er = x[a], ei = x[a + 1], or = 0, oi = 0;
        for (let j = 1, turn = k; 2 * j < radix; j++, turn += turn + k < radix ? k : k - radix) {
          const p = a + j * part, q = a + (radix - j) * part;
          const cos = roots[turn * part], sin = roots[turn * part + 1];
          er += cos * (x[p] + x[q]);
          ei += cos * (x[p + 1] + x[q + 1]);
          or -= sin * (x[p + 1] - x[q + 1]);
          oi += sin * (x[p] - x[q]);
        }
        const l = radix - k, up = to + k * stride, down = to + l * stride;
        const ur = roots[k * from], ui = roots[k * from + 1];
        const dr = roots[l * from], di = roots[l * from + 1];
        y[up] = (er + or) * ur - (ei + oi) * ui;
        y[up + 1] = (er + or) * ui + (ei + oi) * ur;
        y[down] = (er - or) * dr - (ei - oi) * di;
        y[down + 1] = (er - or) * di + (ei - oi) * dr;
        sumR += x[a + k * part] + x[a + l * part];
        sumI += x[a + k * part + 1] + x[a + l * part + 1];
      }
      y[to] = sumR;
      y[to + 1] = sumI;
    }
  }
}

export class Fft {
  /** @param {number} size */
  constructor(size) {
    this.input = new Float64Array(2 * size);
    this.spare = new Float64Array(2 * size);
    this.roots = phasors(size, (i) => (2 * Math.PI * i) / size);
    /** @type {number[]} */
    this.radices = [];
    for (const radix of [7, 5, 3, 4, 2]) {
      for (; size % radix === 0; size /= radix) this.radices.push(radix);
    }
  }

  /** The DFT of `input`, which it overwrites. The result lasts until the next use. */
  run() {
    let x = this.input, y = this.spare, stride = 2;
    for (const radix of this.radices) {
      (radix === 4 ? passOfFour : radix === 2 ? passOfTwo : oddPass)(x, y, this.roots, stride, radix);
      const written = y;
      y = x;
      x = written;
      stride *= radix;
    }
    return x;
  }
}

/** @type {Map<number, {fft: Fft, twiddles: Float64Array}>} */
const plans = new Map();

/** @param {number} length */
function newPlan(length) {
  const scale = (2 / length) ** 0.25;
  const twiddles = phasors(length / 2, (n) => (Math.PI * (n + 1 / 8)) / length);
  for (let i = 0; i < length; i++) twiddles[i] *= scale;
  const plan = { fft: new Fft(length / 2), twiddles };
  plans.set(length, plan);
  return plan;
}

/** The orthonormal DCT-IV, in place. It is its own inverse.
 * @param {Float64Array} row @param {number} start @param {number} length */
export function dct4(row, start, length) {
  const { fft, twiddles } = plans.get(length) ?? newPlan(length);
  const { input } = fft;
  const last = start + length - 1;
  for (let n = 0; n < length; n += 2) {
    const re = row[start + n], im = row[last - n], wr = twiddles[n], wi = twiddles[n + 1];
    input[n] = re * wr - im * wi;
    input[n + 1] = re * wi + im * wr;
  }
  const output = fft.run();
  for (let n = 0; n < length; n += 2) {
    const re = output[n], im = output[n + 1], wr = twiddles[n], wi = twiddles[n + 1];
    row[start + n] = re * wr - im * wi;
    row[last - n] = -re * wi - im * wr;
  }
}

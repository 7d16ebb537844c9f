// Spectrograms of the original, the decoded audio and their difference, on one colour scale.

import { Fft } from "../player/fourier.js";

const REPAINT_MS = 500;
const [WIDTH, HEIGHT] = [1000, 280];
const RANGE_DB = 90;
const WINDOW_S = 0.035;
const TICKS_HZ = [250, 1000, 4000, 10_000, 16_000, 32_000];
const COLOURS = [
  [5, 3, 15], [34, 17, 76], [101, 26, 122], [176, 52, 112], [238, 100, 76], [255, 175, 100], [255, 248, 205],
];

// Height goes as the root of frequency: room for the harmonics, and still for the top octave.
const heightOf = (share) => Math.sqrt(share);

export class Spectrograms {
  band = Infinity; // the output rate: the decoded audio has nothing above half of it

  constructor(figures, decoded, original) {
    const size = 2 ** Math.round(Math.log2(WINDOW_S * decoded.rate));
    const image = () => new Float32Array(WIDTH * HEIGHT);
    Object.assign(this, { figures, decoded, original, size, fft: new Fft(size) });
    this.taper = Float64Array.from({ length: size }, (_, i) => Math.sin((Math.PI * i) / size) ** 4);
    this.edges = Array.from({ length: HEIGHT + 1 }, (_, y) => Math.round((size / 2) * (y / HEIGHT) ** 2));
    this.powers = { original: image(), decoded: image(), difference: image() };
  }

  // Draws from left to right as the audio is decoded. With an original, it resolves to the SNR.
  async scan(signal) {
    const { size, decoded, original } = this;
    let [energy, error, painted] = [0, 0, performance.now()];
    for (let x = 0; x < WIDTH; x++) {
      const [from, to] = [x, x + 1].map((edge) => Math.round((edge / WIDTH) * decoded.frames));
      const count = size + (original ? to - from : 0);
      const start = from - size / 2 + (original ? 0 : (to - from) >> 1);
      const [b, a] = await Promise.all([decoded.scan(start, count), original?.(start, count)]);
      signal.throwIfAborted();
      b.forEach((row, channel) => this.#add(x, a?.[channel], row, (count - size) >> 1));
      a?.forEach((row, channel) => {
        for (let i = size / 2; i < count - size / 2; i++) {
          energy += row[i] ** 2;
          error += (row[i] - b[channel][i]) ** 2;
        }
      });
      if (performance.now() - painted > REPAINT_MS) {
        this.draw();
        painted = performance.now();
      }
    }
    this.draw();
    return 10 * Math.log10(energy / error);
  }

  draw() {
    const { powers, decoded } = this;
    const peak = powers[this.original ? "original" : "decoded"].reduce((a, b) => Math.max(a, b), 1e-30);
    const cut = WIDTH * Math.floor(HEIGHT * (1 - heightOf(Math.min(this.band / decoded.rate, 1))));
    const aboveBand = { original: powers.original, decoded: [], difference: powers.original };
    for (const [name, figure] of Object.entries(this.figures)) {
      if (figure.hidden) continue;
      const level = (i) => 1 + (10 * Math.log10(((i < cut ? aboveBand : powers)[name][i] ?? 0) / peak)) / RANGE_DB;
      paint(figure.querySelector("canvas"), WIDTH, HEIGHT, level);
      figure.querySelector("div").replaceChildren(...ticks(decoded.rate / 2));
    }
  }

  // Powers are added over channels, since adding samples would cancel opposite phases.
  #add(x, original, decoded, start) {
    const { size, fft, taper, edges, powers } = this;
    // One transform serves both: the original is its real input, the decoded its imaginary.
    for (let i = 0; i < size; i++) {
      fft.input[2 * i] = original ? taper[i] * original[start + i] : 0;
      fft.input[2 * i + 1] = taper[i] * decoded[start + i];
    }
    const z = fft.run();
    for (let y = 0; y < HEIGHT; y++) {
      const pixel = (HEIGHT - 1 - y) * WIDTH + x;
      const bins = Math.max(edges[y + 1] - edges[y], 1);
      for (let bin = edges[y]; bin < edges[y] + bins; bin++) {
        const k = 2 * bin, m = 2 * ((size - bin) % size);
        const aRe = z[k] + z[m], aIm = z[k + 1] - z[m + 1];
        const bRe = z[k + 1] + z[m + 1], bIm = z[m] - z[k];
        powers.original[pixel] += (aRe ** 2 + aIm ** 2) / bins;
        powers.decoded[pixel] += (bRe ** 2 + bIm ** 2) / bins;
        powers.difference[pixel] += ((aRe - bRe) ** 2 + (aIm - bIm) ** 2) / bins;
      }
    }
  }
}

export function drawScale(canvas) {
  paint(canvas, 120, 1, (i) => i / 119);
}

function paint(canvas, width, height, level) {
  const image = new ImageData(width, height);
  for (let i = 0; i < width * height; i++) {
    const at = Math.min(Math.max(level(i), 0), 0.9999) * (COLOURS.length - 1) || 0;
    const [low, high, mix] = [COLOURS[at | 0], COLOURS[(at | 0) + 1], at % 1];
    for (let c = 0; c < 3; c++) image.data[4 * i + c] = low[c] + mix * (high[c] - low[c]);
    image.data[4 * i + 3] = 255;
  }
  Object.assign(canvas, { width, height }).getContext("2d").putImageData(image, 0, 0);
}

function ticks(nyquist) {
  return TICKS_HZ.filter((hz) => hz < 0.86 * nyquist && hz > 0.02 * nyquist).map((hz) => {
    const tick = document.createElement("span");
    tick.textContent = hz < 1000 ? `${hz} Hz` : `${hz / 1000} kHz`;
    tick.style.bottom = `${100 * heightOf(hz / nyquist)}%`;
    return tick;
  });
}

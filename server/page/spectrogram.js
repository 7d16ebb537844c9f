// Spectrograms of the original, the decoded audio and their difference, on one colour scale.

const [WIDTH, HEIGHT] = [1000, 280];
const RANGE_DB = 90;
const WINDOW_S = 0.035;
const TICKS_HZ = [250, 1000, 4000, 10_000, 16_000, 32_000];
const COLOURS = [
  [5, 3, 15], [34, 17, 76], [101, 26, 122], [176, 52, 112], [238, 100, 76], [255, 175, 100], [255, 248, 205],
];

// Height goes as the root of frequency: room for the harmonics, and still for the top octave.
const heightOf = (share) => Math.sqrt(share);

export function draw(figures, original, decoded) {
  const powers = analyse(original, decoded);
  const peak = powers[original ? "original" : "decoded"].reduce((a, b) => Math.max(a, b), 1e-30);
  for (const [name, figure] of Object.entries(figures)) {
    figure.hidden = !original && name !== "decoded";
    if (figure.hidden) continue;
    const level = (i) => 1 + (10 * Math.log10(powers[name][i] / peak)) / RANGE_DB;
    paint(figure.querySelector("canvas"), WIDTH, HEIGHT, level);
    figure.querySelector("div").replaceChildren(...ticks(decoded.sampleRate / 2));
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

// After resampling, the two sides may differ in length by a sample.
const sampleAt = (samples, i) => (i >= 0 && i < samples?.length ? samples[i] : 0);

// Powers are added over channels, since adding samples would cancel opposite phases.
function analyse(original, decoded) {
  const size = 2 ** Math.round(Math.log2(WINDOW_S * decoded.sampleRate));
  const transform = fourier(size);
  const taper = Float64Array.from({ length: size }, (_, i) => Math.sin((Math.PI * i) / size) ** 4);
  const edges = Array.from({ length: HEIGHT + 1 }, (_, y) => Math.round((size / 2) * (y / HEIGHT) ** 2));
  const [re, im] = [new Float64Array(size), new Float64Array(size)];
  const image = () => new Float32Array(WIDTH * HEIGHT);
  const powers = { original: image(), decoded: image(), difference: image() };
  for (let channel = 0; channel < decoded.numberOfChannels; channel++) {
    const [a, b] = [original?.getChannelData(channel), decoded.getChannelData(channel)];
    for (let x = 0; x < WIDTH; x++) {
      const start = Math.round(((x + 0.5) / WIDTH) * b.length - size / 2);
      for (let i = 0; i < size; i++) {
        re[i] = taper[i] * sampleAt(a, start + i);
        im[i] = taper[i] * sampleAt(b, start + i);
      }
      // One transform serves both: the original is its real input, the decoded its imaginary.
      transform(re, im);
      for (let y = 0; y < HEIGHT; y++) {
        const pixel = (HEIGHT - 1 - y) * WIDTH + x;
        const bins = Math.max(edges[y + 1] - edges[y], 1);
        for (let k = edges[y]; k < edges[y] + bins; k++) {
          const m = (size - k) % size;
          const aRe = re[k] + re[m], aIm = im[k] - im[m];
          const bRe = im[k] + im[m], bIm = re[m] - re[k];
          powers.original[pixel] += (aRe ** 2 + aIm ** 2) / bins;
          powers.decoded[pixel] += (bRe ** 2 + bIm ** 2) / bins;
          powers.difference[pixel] += ((aRe - bRe) ** 2 + (aIm - bIm) ** 2) / bins;
        }
      }
    }
  }
  return powers;
}

// An in-place radix-2 FFT of this size. WebAudio's analyser works only in real time.
function fourier(size) {
  const table = (wave) => Float64Array.from({ length: size / 2 }, (_, i) => wave((-2 * Math.PI * i) / size));
  const [cos, sin] = [table(Math.cos), table(Math.sin)];
  const reversed = new Uint32Array(size);
  for (let i = 1; i < size; i++) reversed[i] = (reversed[i >> 1] >> 1) | (i & 1 ? size >> 1 : 0);
  return (re, im) => {
    for (let i = 0; i < size; i++) {
      const j = reversed[i];
      if (i < j) [re[i], re[j], im[i], im[j]] = [re[j], re[i], im[j], im[i]];
    }
    for (let half = 1; half < size; half *= 2) {
      const stride = size / (2 * half);
      for (let group = 0; group < size; group += 2 * half) {
        for (let k = 0; k < half; k++) {
          const i = group + k, j = i + half;
          const turnedRe = re[j] * cos[k * stride] - im[j] * sin[k * stride];
          const turnedIm = re[j] * sin[k * stride] + im[j] * cos[k * stride];
          re[j] = re[i] - turnedRe;
          im[j] = im[i] - turnedIm;
          re[i] += turnedRe;
          im[i] += turnedIm;
        }
      }
    }
  };
}

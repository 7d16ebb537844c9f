// "Weights" in docs/format.md: what all chunks of a file share.

import { EntropyNetwork, NETWORK_WEIGHTS } from "./entropy-network.js";
import { clip } from "./integers.js";
import { newContext, RangeReader } from "./range-coder.js";

/** @typedef {ReturnType<typeof readWeights>} Weights */

/** @param {URL} url */
async function load(url) {
  // Node's fetch reads no files.
  if (url.protocol === "file:") return (await import("node:fs/promises")).readFile(url);
  const response = await fetch(url);
  if (!response.ok) throw new Error(`the player's ${url} is missing (HTTP ${response.status})`);
  return new Uint8Array(await response.arrayBuffer());
}

/** The built-in networks, in the order of their files. */
export async function loadBuiltIn() {
  const files = await Promise.all([
    load(new URL("weights-1.bin", import.meta.url)),
    load(new URL("weights-2.bin", import.meta.url)),
  ]);
  return files.flatMap((bytes) => {
    const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
    const all = Int32Array.from({ length: bytes.length / 2 }, (_, i) => view.getInt16(2 * i, true));
    return [0, 1, 2].map((i) => all.subarray(i * NETWORK_WEIGHTS, (i + 1) * NETWORK_WEIGHTS));
  });
}

/** @param {RangeReader} reader @param {Int32Array} weights */
function updated(reader, weights) {
  const [step, context] = [reader.bits(8), newContext()];
  if (!step) return weights;
  return weights.map((weight) => clip(weight + step * reader.integer(context), -32767, 32767));
}

/** @param {Uint8Array} bytes @param {number} syntax @param {Int32Array[]} builtIn */
export function readWeights(bytes, syntax, builtIn) {
  const [waveform, firstPerceptual, signs, magnitudes, factors, envelope] = builtIn;
  const reader = new RangeReader(bytes);
  const exponent = reader.field("the weights' exponent", 9, -150, 128);
  const perceptual = reader.bits(1) === 1;
  const steepness = reader.field("the weights' steepness", 4, 0, 8);
  const trellis = reader.field("the weights' trellis", 3, 0, 6);
  const newTools = perceptual && syntax > 1;
  const fraction = newTools ? reader.bits(3) : 0;
  const start = newTools ? magnitudes : perceptual ? firstPerceptual : waveform;
  return {
    scale: 2 ** (exponent - fraction / 8),
    perceptual,
    steepness,
    trellis,
    newTools,
    magnitudeNetwork: new EntropyNetwork(updated(reader, start)),
    envelopeWeights: newTools ? updated(reader, envelope) : envelope,
    signNetwork: new EntropyNetwork(signs),
    factorNetwork: newTools ? new EntropyNetwork(factors) : null,
  };
}

// The other side of in-worker.js.

import { open } from "./neaf.js";

/** @type {import("./neaf.js").Bitstream} */
let bitstream;

/** @type {Record<string, (...given: any[]) => Promise<unknown>>} */
const methods = {
  open: async (source, options) => (bitstream = await open(source, options)).info,
  read: (start, count) => bitstream.read(start, count),
  gaps: () => bitstream.gaps(),
  cover: () => bitstream.cover(),
};

onmessage = async ({ data: { id, method, given } }) => {
  try {
    const result = await methods[method](...given);
    const transfer = method === "read" && Array.isArray(result) ? result.map((row) => row.buffer) : [];
    postMessage({ id, result }, { transfer });
  } catch (error) {
    const { name, message } = /** @type {Error} */ (error);
    postMessage({ id, error: { name, message } });
  }
};

// neaf.js's `open`, with the decoding off the main thread.

/** @typedef {Pick<import("./neaf.js").Bitstream, "info" | "read" | "gaps" | "cover">} Remote */

/** The worker lives until `signal` aborts, which also rejects the calls under way.
 * @param {import("./bytes.js").Source} source
 * @param {{signal: AbortSignal, salvage?: boolean}} options @returns {Promise<Remote>} */
export async function openInWorker(source, { signal, salvage }) {
  signal.throwIfAborted();
  const worker = new Worker(new URL("worker.js", import.meta.url), { type: "module" });
  /** @type {Map<number, {resolve: (result: any) => void, reject: (error: unknown) => void}>} */
  const calls = new Map();
  let count = 0;
  /** @type {unknown} */
  let failure = null;

  /** @param {unknown} reason */
  const end = (reason) => {
    failure = reason;
    worker.terminate();
    for (const { reject } of calls.values()) reject(reason);
  };
  signal.addEventListener("abort", () => end(signal.reason));
  worker.onerror = () => end(new Error("the player's decoder could not be loaded"));
  worker.onmessage = ({ data: { id, result, error } }) => {
    if (error) calls.get(id)?.reject(Object.assign(new Error(), error));
    else calls.get(id)?.resolve(result);
    calls.delete(id);
  };
  /** @type {(method: string) => (...given: unknown[]) => Promise<any>} */
  const remote = (method) => (...given) =>
    new Promise((resolve, reject) => {
      if (failure) throw failure;
      calls.set(++count, { resolve, reject });
      worker.postMessage({ id: count, method, given });
    });

  const isUrl = typeof source === "string" || source instanceof URL;
  try {
    const info = await remote("open")(isUrl ? new URL(source, document.baseURI).href : source, { salvage });
    return { info, read: remote("read"), gaps: remote("gaps"), cover: remote("cover") };
  } catch (error) {
    end(error);
    throw error;
  }
}

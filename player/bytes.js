// A file's bytes by range, wherever the file is.

/** @typedef {string | URL | Blob | Uint8Array<ArrayBuffer> | ArrayBuffer} Source */
/** Gives fewer bytes where the file ends.
 * @typedef {(start: number, end: number) => Promise<Uint8Array<ArrayBuffer>>} ReadBytes */

// Enough for header, index and weights in one request, and often for the first chunk.
const HEAD_BYTES = 65536;

/** @param {Source} source @returns {Promise<ReadBytes>} */
export async function openBytes(source) {
  if (typeof source === "string" || source instanceof URL) return openUrl(source);
  const blob = source instanceof Blob ? source : new Blob([source]);
  return async (start, end) => new Uint8Array(await blob.slice(start, end).arrayBuffer());
}

/** @param {string | URL} url @returns {Promise<ReadBytes>} */
async function openUrl(url) {
  /** @type {(start: number, end: number) => Promise<Response>} */
  const request = async (start, end) => {
    const response = await fetch(url, { headers: { Range: `bytes=${start}-${end - 1}` } });
    if (response.status === 416) return new Response("", { status: 206 });
    if (!response.ok) throw new Error(`the file could not be fetched (HTTP ${response.status})`);
    return response;
  };
  const first = await request(0, HEAD_BYTES);
  if (first.status !== 206) return asItArrives(first);
  const head = new Uint8Array(await first.arrayBuffer());
  return async (start, end) => {
    if (end <= head.length || start === end) return head.subarray(start, end);
    const response = await request(start, end);
    const bytes = new Uint8Array(await response.arrayBuffer());
    return response.status === 206 ? bytes : bytes.slice(start, end);
  };
}

/** For a host that ignores Range, and sends the whole file.
 * @param {Response} response @returns {ReadBytes} */
function asItArrives(response) {
  const reader = response.body?.getReader();
  /** @type {Blob[]} */
  const parts = [];
  let size = 0;
  return async (start, end) => {
    while (reader && size < end) {
      const { value } = await reader.read();
      if (!value) break;
      parts.push(new Blob([value]));
      size += value.length;
    }
    return new Uint8Array(await new Blob(parts).slice(start, end).arrayBuffer());
  };
}

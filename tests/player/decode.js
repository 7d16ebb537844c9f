// Decodes for the tests, in Node and in browsers alike.

import { open } from "../../player/neaf.js";

// In the order of `symbols_of` in tests/golden/make_local_kan.py.
function flatten({ blocks, wavelets }) {
  const each = (name) => blocks.flatMap((block) => block[name]);
  const overlaps = [blocks[0].left, ...each("right")];
  const rows = [each("length"), overlaps, ...["angles", "steps", "values", "noise"].flatMap(each)];
  return [...rows, ...wavelets].flatMap((row) => [...row]);
}

function base64({ buffer }) {
  const bytes = new Uint8Array(buffer);
  let text = "";
  for (let at = 0; at < bytes.length; at += 8192) {
    text += String.fromCharCode.apply(null, bytes.subarray(at, at + 8192));
  }
  return btoa(text);
}

export async function decode({ file, symbols, salvage, ranges = [[]] }) {
  try {
    const bitstream = await open(Uint8Array.from(atob(file), (c) => c.charCodeAt(0)), { salvage });
    const reads = await Promise.all(ranges.map((range) => bitstream.read(...range)));
    const chunks = [];
    for (let i = 0; symbols && i < bitstream.info.chunks; i++) chunks.push(await bitstream.symbols(i));
    const cover = await bitstream.cover();
    return {
      info: bitstream.info,
      reads: reads.map((audio) => audio.map(base64)),
      symbols: chunks.filter(Boolean).flatMap(flatten),
      gaps: await bitstream.gaps(),
      cover: cover && base64(new Uint8Array(await cover.arrayBuffer())),
    };
  } catch ({ name, message }) {
    return { error: `${name}: ${message}` };
  }
}

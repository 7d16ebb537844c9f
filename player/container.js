// docs/container.md: header, index, checksums and pictures.

import { BitstreamError, check } from "./errors.js";

/** @import { ReadBytes } from "./bytes.js" */
/** @typedef {ReturnType<typeof parseHeader>} Header */

const VERSION = 2;
const MODELS = ["local-kan", "fourier-kan", "neff-sine"];
const MAX_HEADER_BYTES = 132_096;
const FRONT_COVER = 3;
const CUT = "the file is cut short";

const CRC_TABLE = Int32Array.from({ length: 256 }, (_, crc) => {
  for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0xedb88320 : 0);
  return crc;
});

/** @param {Uint8Array} bytes */
function crc32(bytes, start = 0) {
  let crc = ~start;
  for (let i = 0; i < bytes.length; i++) crc = CRC_TABLE[(crc ^ bytes[i]) & 255] ^ (crc >>> 8);
  return ~crc >>> 0;
}

/** @type {(bytes: Uint8Array, at: number, size: number) => number} */
const unsigned = (bytes, at, size) =>
  bytes.subarray(at, at + size).reduceRight((value, byte) => 256 * value + byte, 0);

/** @type {(value: any, least: number, most: number) => boolean} */
const within = (value, least, most) => Number.isInteger(value) && value >= least && value <= most;

/** Undefined for what is no JSON. @param {string} text */
function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** An object's own order will not do: it puts keys that are numbers first.
 * @param {Record<string, unknown>} tags */
function canonicalTags(tags) {
  /** @type {(key: string) => string} */
  const rank = (key) => Array.from(key, (c) => c.codePointAt(0)?.toString(16).padStart(6, "0")).join("");
  const keys = Object.keys(tags).map((key) => [rank(key), key]).sort(([a], [b]) => (a < b ? -1 : 1));
  return `{${keys.map(([, key]) => `${JSON.stringify(key)}:${JSON.stringify(tags[key])}`)}}`;
}

/** @param {Uint8Array} bytes @param {number} checksum */
function parseHeader(bytes, checksum) {
  const trimmed = bytes.subarray(0, bytes.findLastIndex((byte) => byte !== 0x20) + 1);
  const text = new TextDecoder().decode(trimmed), document = parsed(text);
  const array = document?.__metadata__?.neaf;
  const foreign = document && array === undefined && !document.d;
  check(!foreign, "this is a safetensors file, but no neaf bitstream");
  check(crc32(trimmed) === checksum, "the header is damaged");

  const invalid = "the header is not valid";
  const fields = typeof array === "string" && parsed(array);
  check(Array.isArray(fields), invalid);
  const [version, model, rate, channels, frames, chunkFrames, sampleFormat] = fields;
  const [layout = "", tags = {}, syntax = version] = fields.slice(7);
  const newer = within(version, VERSION + 1, Infinity);
  check(!newer, `the file is of version ${version}, and needs a newer player`);
  const [audioBytes, attachedBytes] = [document.d?.shape?.[0], document.e?.shape?.[0] ?? 0];
  /** @type {(value: unknown) => boolean} */
  const isText = (value) => typeof value === "string";
  /** @type {(value: unknown) => boolean} */
  const isList = (value) => version > 1 && Array.isArray(value) && value.length > 1 && value.every(isText);
  const inRange = [
    within(version, 1, VERSION) && within(syntax, 1, version) && within(model, 0, MODELS.length - 1),
    within(rate, 100, 768_000) && within(channels, 1, 8) && within(sampleFormat, 0, 2),
    within(frames, 1, Math.min(12 * 3600 * rate, 2 ** 33 / channels)),
    within(chunkFrames, 1, 2 ** 25 / channels),
    within(audioBytes, 8, 2 ** 48) && within(attachedBytes, 0, version > 1 ? 2 ** 27 : 0),
    isText(layout) && tags && Object.values(tags).every((value) => isText(value) || isList(value)),
  ];
  check(inRange.every(Boolean), invalid);

  const optional = [JSON.stringify(layout), canonicalTags(tags), syntax];
  const absent = ['""', "{}", version];
  const given = optional.slice(0, 1 + optional.findLastIndex((value, i) => value !== absent[i]));
  /** @type {(start: number, size: number) => object} */
  const tensor = (start, size) => ({ dtype: "U8", shape: [size], data_offsets: [start, start + size] });
  const canonical = JSON.stringify({
    __metadata__: { neaf: `[${[...fields.slice(0, 7), ...given]}]` },
    d: tensor(0, audioBytes),
    e: attachedBytes ? tensor(audioBytes, attachedBytes) : undefined,
  });
  check(text === canonical, invalid);
  return {
    /** @type {number} */ version,
    /** @type {number} */ syntax,
    model: MODELS[model],
    /** @type {number} */ rate,
    /** @type {number} */ channels,
    /** @type {number} */ frames,
    /** @type {number} */ chunkFrames,
    /** @type {string} */ layout,
    /** @type {Record<string, string | string[]>} */ tags,
    /** @type {number} */ audioBytes,
    /** @type {number} */ attachedBytes,
  };
}

/** The header, and where the audio tensor starts. @param {ReadBytes} read */
export async function readHeader(read) {
  const lead = await read(0, 9);
  check(lead.length, "the file is empty");
  const size = unsigned(lead, 0, 8);
  check(size <= MAX_HEADER_BYTES, "this is no neaf bitstream, or its first bytes are damaged");
  const bytes = await read(8, 8 + size + 4);
  check(bytes.length === size + 4, `${CUT} in its header, or its first bytes are damaged`);
  return { header: parseHeader(bytes.subarray(0, size), unsigned(bytes, size, 4)), start: 8 + size };
}

export class Container {
  #index = new Uint8Array(0); // after the weights' checksum

  /** @param {ReadBytes} read @param {Header} header @param {number} start of the audio tensor */
  constructor(read, header, start) {
    this.read = read;
    this.header = header;
    this.start = start;
    this.end = start + header.audioBytes;
    this.chunks = Math.ceil(header.frames / header.chunkFrames);
    this.width = Math.ceil(header.audioBytes.toString(16).length / 2);
    this.content = start + 8 + this.chunks * (this.width + 4);
    check(this.content <= this.end, "the header claims more chunks than the file can hold");
  }

  /** Reads the index too, so it comes before any chunk. @param {number} most bytes */
  async weights(most) {
    const bytes = await this.read(this.start + 4, this.content);
    check(bytes.length === this.content - this.start - 4, `${CUT} in its index`);
    this.#index = bytes.subarray(4);
    const weights = await this.#part(this.content, this.#offset(0), most, "the weights");
    check(crc32(weights) === unsigned(bytes, 0, 4), "the weights are damaged");
    return weights;
  }

  /** @param {number} index @param {number} most bytes */
  async chunk(index, most) {
    const { chunkFrames, rate } = this.header;
    const name = `chunk ${index}, at ${((index * chunkFrames) / rate).toFixed(1)} s`;
    const bytes = await this.#part(this.#offset(index), this.#offset(index + 1), most, name);
    const checksum = unsigned(this.#index, index * (this.width + 4) + this.width, 4);
    check(crc32(bytes, index + 1) === checksum, `the file is damaged in ${name}`);
    return bytes;
  }

  /** The front cover, or else the first picture. Null without one, or if it is damaged. */
  async cover() {
    const end = this.end + this.header.attachedBytes;
    if (end === this.end) return null;
    try {
      const lead = await this.#part(this.end, this.end + 8, 8, "the pictures", end);
      let at = this.end + 8 + unsigned(lead, 0, 4);
      const directory = await this.#part(this.end + 8, at, 2 ** 22, "the pictures", end);
      const pictures = parsed(new TextDecoder().decode(directory))?.pictures;
      if (crc32(directory) !== unsigned(lead, 4, 4) || !Array.isArray(pictures)) return null;
      if (!pictures.length || !pictures.every((p) => Array.isArray(p) && within(p[3], 0, end))) return null;
      const chosen = Math.max(pictures.findIndex(([kind]) => kind === FRONT_COVER), 0);
      for (const picture of pictures.slice(0, chosen)) at += picture[3];
      const [, , , size, checksum] = pictures[chosen];
      const bytes = await this.#part(at, at + size, 16_000_000, "the pictures", end);
      // With no media type, a browser can take it for a raster image and nothing else.
      return crc32(bytes) === checksum ? new Blob([bytes]) : null;
    } catch (error) {
      if (error instanceof BitstreamError) return null;
      throw error;
    }
  }

  /** @param {number} index */
  #offset(index) {
    if (index === this.chunks) return this.end;
    return this.content + unsigned(this.#index, index * (this.width + 4), this.width);
  }

  /** @param {number} start @param {number} end @param {number} most @param {string} name */
  async #part(start, end, most, name, limit = this.end) {
    check(start <= end && end <= Math.min(limit, start + most), `the file is damaged in ${name}`);
    const bytes = await this.read(start, end);
    check(bytes.length === end - start, `${CUT} in ${name}`);
    return bytes;
  }
}

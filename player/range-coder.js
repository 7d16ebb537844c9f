// docs/range-coder.md. The state has 40 bits, which a double holds exactly.

import { check } from "./errors.js";

const SLOTS_IN_CONTEXT = 44;

/** Each slot is `share * 128 + seen`. @param {number} count */
export const newSlots = (count) => new Int32Array(count).fill(32768 * 128);
export const newContext = () => newSlots(SLOTS_IN_CONTEXT);

export class RangeReader {
  /** @param {Uint8Array} bytes */
  constructor(bytes) {
    this.bytes = bytes;
    this.at = 0;
    this.state = Float64Array.of(2 ** 40, 0); // range and offset
    while (this.at < 5) this.state[1] = 256 * this.state[1] + this.nextByte();
  }

  nextByte() {
    const at = this.at++;
    return at < this.bytes.length ? this.bytes[at] : 0;
  }

  /** @param {number} share of a 0, in 65,536 */
  flag(share) {
    const { state } = this;
    const part = Math.floor(state[0] / 65536);
    let range = part * share;
    let offset = state[1];
    const result = offset < range ? 0 : 1;
    if (result) {
      offset -= range;
      range = part * (65536 - share);
      if (offset >= range) offset = range - 1;
    }
    for (; range < 2 ** 32; range *= 256) offset = 256 * offset + this.nextByte();
    state[0] = range;
    state[1] = offset;
    return result;
  }

  /** @param {number} count */
  bits(count) {
    let value = 0;
    for (let i = 0; i < count; i++) value = 2 * value + this.flag(32768);
    return value;
  }

  /** @param {string} name @param {number} bits @param {number} least */
  field(name, bits, least, most = Infinity) {
    const value = least + this.bits(bits);
    check(value <= most, `${name} is out of range`);
    return value;
  }

  /** @param {Int32Array} slots @param {number} slot */
  adaptive(slots, slot) {
    const share = slots[slot] >> 7;
    const seen = slots[slot] & 127;
    const result = this.flag(share);
    const change = ((result ? -share : 65536 - share) / (seen + 2)) | 0;
    slots[slot] = ((share + change) << 7) | Math.min(seen + 1, 126);
    return result;
  }

  /** @param {Int32Array} context */
  integer(context) {
    if (!this.adaptive(context, 0)) return 0;
    const negative = this.adaptive(context, 1);
    let size = 1;
    while (size <= 6 && this.adaptive(context, 1 + 6 * negative + size)) size++;
    if (size === 7) {
      let octave = 0;
      while (octave < 29 && this.adaptive(context, 14 + octave)) octave++;
      size = 6 + (1 << octave) + this.bits(octave);
    }
    return negative ? -size : size;
  }

  /** @param {Int32Array} context */
  natural(context) {
    return Math.abs(this.integer(context));
  }
}

// The notation of docs/format.md.

/** @type {(value: number, least: number, most: number) => number} */
export const clip = (value, least, most) => (value < least ? least : value > most ? most : value);

/** Exact below 2^53. Shifts do the same for what fits 32 bits.
 * @type {(dividend: number, divisor: number) => number} */
export const floorDiv = (dividend, divisor) => Math.floor(dividend / divisor);

/** About 8 log2 of a positive integer. @param {number} value */
export function lg(value) {
  const zeros = Math.clz32(value);
  return 240 - 8 * zeros + ((value << zeros) >>> 28);
}

/** @type {<T>(length: number, make: (index: number) => T) => T[]} */
export const times = (length, make) => Array.from({ length }, (_, index) => make(index));

// More than two channels as stereo. Left to itself, a browser drops the centre of most layouts.

// By FFmpeg's names. Each letter is a channel: left or right in front, l or r around, C, or - for LFE.
/** @type {Record<string, string>} */
const LAYOUTS = {
  "2.1": "LR-", "3.0": "LRC", "3.1": "LRC-", "4.0": "LRCC", "4.1": "LRC-C", "quad": "LRlr",
  "5.0": "LRClr", "5.1": "LRC-lr", "6.0": "LRCClr", "6.1": "LRC-Clr", "6.1(back)": "LRC-lrC",
  "6.0(front)": "LRlrlr", "6.1(front)": "LR-lrlr", "7.0": "LRClrlr", "7.1": "LRC-lrlr",
};
const HALF = Math.SQRT1_2;
/** @type {Record<string, number[]>} */
const PANS = { "L": [1, 0], "R": [0, 1], "l": [HALF, 0], "r": [0, HALF], "C": [HALF, HALF], "-": [0, 0] };

/** Channels of an unknown layout go to both sides. Each side's gains sum to 1.
 * @param {Float32Array<ArrayBuffer>[]} rows @param {string} layout */
export function downmix(rows, layout) {
  if (rows.length <= 2) return rows;
  const known = [layout, layout.split("(")[0]].find((name) => Object.hasOwn(LAYOUTS, name));
  const pans = rows.map((_, channel) => PANS[(known && LAYOUTS[known][channel]) ?? "C"]);
  return [0, 1].map((side) => {
    const total = pans.reduce((sum, pan) => sum + pan[side], 0);
    const mixed = new Float32Array(rows[0].length);
    rows.forEach((row, channel) => {
      const gain = pans[channel][side] / total;
      for (let n = 0; n < row.length; n++) mixed[n] += gain * row[n];
    });
    return mixed;
  });
}

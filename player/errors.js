/** The file is damaged, forged, newer than this decoder, or no bitstream at all. */
export class BitstreamError extends Error {
  name = "BitstreamError";
}

/** The file is sound, but of a model that only the Python package decodes. */
export class ModelError extends BitstreamError {
  name = "ModelError";
}

/** @type {(holds: unknown, fault: string) => asserts holds} */
export const check = (holds, fault) => {
  if (!holds) throw new BitstreamError(fault);
};

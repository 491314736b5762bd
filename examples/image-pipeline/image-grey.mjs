// Turns a picture in colour into one in shades of grey.

/** @param {{side: number, pixels: string}} event */
export async function handler({ side, pixels }) {
  const colour = Buffer.from(pixels, 'base64');
  const grey = Buffer.alloc(side * side);
  for (let at = 0; at < grey.length; at++) {
    // BT.601's weights, in 256ths.
    grey[at] = (77 * colour[3 * at] + 150 * colour[3 * at + 1] + 29 * colour[3 * at + 2]) >> 8;
  }
  return { side, channels: 1, pixels: grey.toString('base64') };
}

// requires: sharp@0.35.6
import sharp from "sharp";

const photo = await sharp({ create: { width: 800, height: 600, channels: 3, background: "teal" } })
  .jpeg()
  .toBuffer();

export const handler = async () => {
  const { info } = await sharp(photo).resize(128).webp().toBuffer({ resolveWithObject: true });
  return { same: [info.format, info.width, info.height, info.size] };
};

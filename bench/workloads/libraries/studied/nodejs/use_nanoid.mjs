// requires: nanoid@5.1.16
import { customAlphabet, nanoid } from "nanoid";

const voucher = customAlphabet("23456789ABCDEFGHJKLMNPQRSTUVWXYZ", 16);

export const handler = async () => {
  const ids = [nanoid(), voucher()];
  return { same: ids.map((id) => id.length), fresh: ids };
};

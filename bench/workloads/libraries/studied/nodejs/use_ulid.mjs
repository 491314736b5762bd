// requires: ulid@3.0.2
import { decodeTime, isValid, monotonicFactory, ulid } from "ulid";

const next = monotonicFactory();

export const handler = async () => {
  const [first, second] = [next(), next()];
  const dated = ulid(1714564800000);
  return {
    same: [isValid(first), first < second, decodeTime(dated)],
    fresh: [first, second, dated],
  };
};

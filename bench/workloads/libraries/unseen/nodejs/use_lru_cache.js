// requires: lru-cache@11.6.8
const { setTimeout: sleep } = require("node:timers/promises");
const { LRUCache } = require("lru-cache");

const prices = new LRUCache({ max: 2, ttl: 60_000, fetchMethod: async (item) => item.length * 10 });

exports.handler = async () => {
  prices.clear();
  const fetched = [];
  for (const item of ["tea", "milk", "tea", "sugar"]) fetched.push(await prices.fetch(item));
  const kept = [...prices.keys()];
  prices.set("offer", 5, { ttl: 5 });
  await sleep(25);
  return { same: [fetched, kept, prices.has("offer")] };
};

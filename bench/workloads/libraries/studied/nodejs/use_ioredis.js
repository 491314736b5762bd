// requires: ioredis@6.2.0
const { Command, Redis } = require("ioredis");

const redis = new Redis({ host: "127.0.0.1", port: 6379, keyPrefix: "shop:", lazyConnect: true });
redis.on("error", (error) => console.error(error));

exports.handler = async () => {
  const pipeline = redis.pipeline().hset("cart:42", { tea: 2, milk: 1 }).expire("cart:42", 3600);
  const command = new Command("get", ["cart:42"], { keyPrefix: redis.options.keyPrefix });
  return { same: { queued: pipeline.length, wire: command.toWritable(), slot: command.getSlot() } };
};

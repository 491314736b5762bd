// requires: redis@6.4.0
const { createClient, defineScript } = require("redis");

const reserve = defineScript({
  NUMBER_OF_KEYS: 1,
  SCRIPT: "return redis.call('DECR', KEYS[1])",
  parseCommand: (parser, key) => parser.pushKey(key),
});
const client = createClient({ url: "redis://127.0.0.1:6379/2", scripts: { reserve } });
client.on("error", (error) => console.error(error));

exports.handler = async () => {
  // With no server to connect to, the client itself refuses the commands.
  const refusal = await client.hSet("cart:42", { tea: 2 }).catch((error) => error.message);
  const queued = await client
    .multi()
    .reserve("stock:tea")
    .expire("cart:42", 3600)
    .exec()
    .catch((error) => error.message);
  return { same: [reserve.SHA1, client.options.database, client.isOpen, refusal, queued] };
};

// requires: pino@10.4.0
const pino = require("pino");

const logger = pino({ name: "orders", redact: ["card.number"] });

exports.handler = async (event, context) => {
  const log = logger.child({ requestId: context.awsRequestId, orderId: 42 });
  log.info({ card: { number: "0000", brand: "test" } }, "Order paid");
  return { same: { level: log.level, orderId: log.bindings().orderId } };
};

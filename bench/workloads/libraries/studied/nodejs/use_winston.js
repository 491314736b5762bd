// requires: winston@3.19.0
const { createLogger, format, transports } = require("winston");

const logger = createLogger({
  level: "info",
  format: format.combine(format.timestamp(), format.errors({ stack: true }), format.json()),
  defaultMeta: { service: "orders" },
  transports: [new transports.Console()],
});

exports.handler = async (event, context) => {
  const log = logger.child({ requestId: context.awsRequestId });
  log.info("Order paid", { orderId: 42 });
  return { same: { level: log.level, debug: log.isDebugEnabled() } };
};

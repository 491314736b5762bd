// requires: @aws-lambda-powertools/logger@2.36.0
import { Logger } from "@aws-lambda-powertools/logger";

const logger = new Logger({ serviceName: "orders", persistentKeys: { stage: "test" } });

export const handler = async (event, context) => {
  logger.addContext(context);
  logger.appendKeys({ orderId: 42 });
  logger.info("Order paid", { total: 470 });
  logger.resetKeys();
  return { same: [logger.getLevelName(), logger.getPersistentLogAttributes()] };
};

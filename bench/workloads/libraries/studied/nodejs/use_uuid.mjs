// requires: uuid@14.0.3
import { v1, v4, v5, v7, validate } from "uuid";

const NAMESPACE = v5("shop.example", v5.DNS);

export const handler = async () => {
  const ids = [v4(), v7(), v1()];
  return { same: [v5("order-42", NAMESPACE), ids.every(validate)], fresh: ids };
};

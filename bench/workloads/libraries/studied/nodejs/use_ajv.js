// requires: ajv@8.21.0
const Ajv = require("ajv");

const ajv = new Ajv({ allErrors: true });
const validate = ajv.compile({
  type: "object",
  required: ["item", "quantity"],
  properties: {
    item: { type: "string", pattern: "^[a-z]+$" },
    quantity: { type: "integer", minimum: 1 },
  },
});

exports.handler = async () => {
  const good = validate({ item: "tea", quantity: 2 });
  const bad = validate({ item: "Tea!", quantity: 0 });
  return { same: [good, bad, ajv.errorsText(validate.errors)] };
};

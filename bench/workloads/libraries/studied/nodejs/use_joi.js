// requires: joi@18.3.2
const Joi = require("joi");

const schema = Joi.object({
  email: Joi.string().email().lowercase().required(),
  quantity: Joi.number().integer().min(1).default(1),
});

exports.handler = async () => {
  const order = await schema.validateAsync({ email: "Ada@Example.com", quantity: "2" });
  const { error } = schema.validate({ email: "ada", quantity: 0 }, { abortEarly: false });
  return { same: [order, error.details.map((detail) => detail.message)] };
};

// requires: fastify@5.12.10 @fastify/aws-lambda@6.4.2
const awsLambdaFastify = require("@fastify/aws-lambda");
const fastify = require("fastify");

const app = fastify({ logger: true });
const schema = { params: { type: "object", properties: { id: { type: "integer" } } } };
app.get("/items/:id", { schema }, async (request) => ({ id: request.params.id, name: "tea" }));
const adapter = awsLambdaFastify(app);

exports.handler = async (event, context) => {
  const response = await adapter({ httpMethod: "GET", path: "/items/42", headers: {} }, context);
  return { same: [response.statusCode, response.body] };
};

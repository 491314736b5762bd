// requires: express@5.3.0 serverless-http@4.0.0
const express = require("express");
const serverless = require("serverless-http");

const app = express();
app.use(express.json());
app.put("/items/:id", (req, res) => res.json({ id: req.params.id, name: req.body.name }));
const adapter = serverless(app);

exports.handler = async (event, context) => {
  const request = {
    httpMethod: "PUT",
    path: "/items/42",
    headers: { "content-type": "application/json" },
    body: '{"name":"tea"}',
    requestContext: { identity: { sourceIp: "127.0.0.1" } },
  };
  const response = await adapter(request, context);
  return { same: [response.statusCode, response.body] };
};

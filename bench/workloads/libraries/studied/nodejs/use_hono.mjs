// requires: hono@4.13.28
import { Hono } from "hono";
import { handle } from "hono/aws-lambda";
import { requestId } from "hono/request-id";

const app = new Hono();
app.use(requestId());
app.get("/items/:id", (c) => c.json({ id: c.req.param("id"), name: "tea" }));
const adapter = handle(app);

export const handler = async (event, context) => {
  const request = {
    version: "2.0",
    rawPath: "/items/42",
    rawQueryString: "",
    headers: { host: "127.0.0.1" },
    requestContext: { domainName: "127.0.0.1", http: { method: "GET" } },
  };
  const { statusCode, body, headers } = await adapter(request, context);
  return { same: [statusCode, body], fresh: [headers["x-request-id"]] };
};

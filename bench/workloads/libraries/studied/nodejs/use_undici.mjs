// requires: undici@7.30.5
import { once } from "node:events";
import { createServer } from "node:http";
import { Agent, request } from "undici";

const dispatcher = new Agent({ connections: 10, headersTimeout: 10000 });

export const handler = async () => {
  const server = createServer((req, res) => req.pipe(res));
  await once(server.listen(0, "127.0.0.1"), "listening");
  try {
    const { statusCode, body } = await request(`http://127.0.0.1:${server.address().port}/orders`, {
      dispatcher,
      method: "POST",
      headers: { "content-type": "application/json" },
      body: JSON.stringify({ item: "tea", quantity: 2 }),
    });
    return { same: [statusCode, await body.json()] };
  } finally {
    server.close();
  }
};

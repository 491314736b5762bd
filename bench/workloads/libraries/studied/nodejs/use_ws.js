// requires: ws@8.23.4
const { once } = require("node:events");
const { createServer } = require("node:http");
const { WebSocket, WebSocketServer } = require("ws");

const sockets = new WebSocketServer({ noServer: true });

exports.handler = async () => {
  let key;
  const server = createServer().on("upgrade", (request, socket, head) => {
    key = request.headers["sec-websocket-key"];
    sockets.handleUpgrade(request, socket, head, (peer) => {
      peer.on("message", (data) => peer.send(`paid ${data}`));
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  try {
    const client = new WebSocket(`ws://127.0.0.1:${server.address().port}`);
    await once(client, "open");
    client.send("order 42");
    const [reply] = await once(client, "message");
    client.close(1000);
    const [code] = await once(client, "close");
    return { same: [reply.toString(), code], fresh: [key] };
  } finally {
    server.close();
  }
};

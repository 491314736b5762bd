// requires: socket.io@4.8.4 socket.io-client@4.8.4
const { once } = require("node:events");
const { createServer } = require("node:http");
const { Server } = require("socket.io");
const { io: connect } = require("socket.io-client");

const server = createServer();
const io = new Server(server, { serveClient: false });
io.on("connection", (socket) => socket.on("pay", (order, reply) => reply(`paid ${order}`)));

exports.handler = async () => {
  await once(server.listen(0, "127.0.0.1"), "listening");
  const client = connect(`http://127.0.0.1:${server.address().port}`, {
    transports: ["websocket"],
    forceNew: true,
  });
  try {
    const reply = await client.timeout(5000).emitWithAck("pay", 42);
    return { same: reply, fresh: [client.id, client.io.engine.id] };
  } finally {
    client.disconnect();
    await once(server.close(), "close");
  }
};

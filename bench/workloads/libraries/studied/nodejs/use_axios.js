// requires: axios@1.23.0
const { once } = require("node:events");
const http = require("node:http");
const axios = require("axios");

const client = axios.create({ timeout: 10000, headers: { "User-Agent": "orders/1.0" } });

exports.handler = async () => {
  const server = http.createServer((req, res) => {
    req.resume().on("end", () => res.end(JSON.stringify({ method: req.method, url: req.url })));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  try {
    const url = `http://127.0.0.1:${server.address().port}/orders`;
    const response = await client.postForm(url, { item: "tea" }, { params: { notify: true } });
    const boundary = response.request.getHeader("content-type").split("boundary=")[1];
    return { same: response.data, fresh: [boundary] };
  } finally {
    server.close();
  }
};

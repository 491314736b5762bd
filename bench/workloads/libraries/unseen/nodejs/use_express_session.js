// requires: express-session@1.19.0 express@5.3.0 serverless-http@4.0.0
const session = require("express-session");
const express = require("express");
const serverless = require("serverless-http");

const app = express();
app.use(session({ secret: "dummy secret", resave: false, saveUninitialized: false }));
app.get("/visit", (request, response) => {
  request.session.visits = (request.session.visits ?? 0) + 1;
  response.json({ id: request.sessionID, visits: request.session.visits });
});
const serve = serverless(app);

function visit(cookies) {
  const requestContext = { http: { method: "GET", sourceIp: "127.0.0.1" } };
  return serve({ version: "2.0", rawPath: "/visit", headers: {}, cookies, requestContext }, {});
}

exports.handler = async () => {
  const first = await visit([]);
  const second = await visit(first.cookies.map((cookie) => cookie.split(";")[0]));
  const { id, visits } = JSON.parse(second.body);
  return { same: [visits, id === JSON.parse(first.body).id], fresh: [id] };
};

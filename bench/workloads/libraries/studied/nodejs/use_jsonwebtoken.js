// requires: jsonwebtoken@9.0.3
const { randomUUID } = require("node:crypto");
const jwt = require("jsonwebtoken");

const SECRET = "not-a-real-secret-but-long-enough-for-hs256";

exports.handler = async () => {
  const options = { subject: "user-42", audience: "shop", expiresIn: "15m", jwtid: randomUUID() };
  const token = jwt.sign({ role: "admin" }, SECRET, options);
  const claims = jwt.verify(token, SECRET, { algorithms: ["HS256"], audience: "shop" });
  return { same: [claims.sub, claims.role, claims.exp - claims.iat], fresh: [token] };
};

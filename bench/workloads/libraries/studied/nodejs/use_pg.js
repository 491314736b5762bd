// requires: pg@8.23.1
const { Pool, escapeIdentifier, escapeLiteral, types } = require("pg");

const pool = new Pool({ host: "127.0.0.1", user: "app", database: "shop", max: 1 });
pool.on("error", (error) => console.error(error));
types.setTypeParser(types.builtins.NUMERIC, parseFloat);

exports.handler = async () => {
  const name = escapeLiteral("O'Brien");
  const sql = `SELECT * FROM ${escapeIdentifier("orders")} WHERE name = ${name}`;
  const placed = types.getTypeParser(types.builtins.TIMESTAMPTZ)("2024-05-01 14:00:00+02");
  const total = types.getTypeParser(types.builtins.NUMERIC)("4.70");
  return { same: { database: pool.options.database, sql, placed: placed.toISOString(), total } };
};

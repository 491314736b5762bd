// requires: mysql2@3.27.0
const mysql = require("mysql2/promise");

const pool = mysql.createPool({ host: "127.0.0.1", user: "app", database: "shop", timezone: "Z" });

exports.handler = async () => {
  const order = { customer: "O'Brien", placed: new Date("2024-05-01T12:00:00Z") };
  const insert = pool.format("INSERT INTO ?? (??) VALUES (?)", [
    "orders",
    Object.keys(order),
    Object.values(order),
  ]);
  return { same: [insert, pool.format("SELECT * FROM orders WHERE id IN (?)", [[1, 2, 3]])] };
};

// requires: knex@3.3.0 pg@8.23.1
const knex = require("knex")({
  client: "pg",
  connection: { host: "127.0.0.1", user: "app", database: "shop" },
  pool: { min: 0, max: 1 },
});

exports.handler = async () => {
  const query = knex("orders")
    .join("customers", "customers.id", "orders.customer_id")
    .select("customers.name")
    .sum({ spent: "orders.total" })
    .whereIn("orders.status", ["paid", "sent"])
    .groupBy("customers.name")
    .limit(5);
  return { same: query.toSQL().toNative() };
};

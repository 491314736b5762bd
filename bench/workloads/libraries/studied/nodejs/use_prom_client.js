// requires: prom-client@15.1.3
const { collectDefaultMetrics, Histogram, register } = require("prom-client");

collectDefaultMetrics();
const totals = new Histogram({
  name: "order_total",
  help: "Order totals in cents",
  labelNames: ["currency"],
  buckets: [200, 500],
});

exports.handler = async () => {
  // Counts would otherwise grow from call to call.
  totals.reset();
  for (const total of [120, 350, 900]) totals.observe({ currency: "EUR" }, total);
  const lines = (await register.metrics()).split("\n");
  return {
    same: {
      orders: lines.filter((line) => line.startsWith("order_total")),
      memory: lines.some((line) => line.startsWith("process_resident_memory_bytes")),
    },
  };
};

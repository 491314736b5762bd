// Encodes, decodes and sums orders as JSON, with enough garbage to set off collections.
'use strict';

module.exports = (seed) => {
  const orders = Array.from({ length: 15000 + (seed % 1500) }, (_, number) => ({
    id: `order-${seed}-${number}`,
    paid: (number + seed) % 3 > 0,
    lines: [1, 2].map((line) => ({ sku: (seed + number * line) % 997, cents: line * 199 })),
  }));
  const text = JSON.stringify(orders);
  const paid = JSON.parse(text).filter((order) => order.paid);
  return paid.reduce((sum, order) => sum + order.lines[0].sku + order.lines[1].sku, text.length);
};

// requires: protobufjs@8.8.1
const protobuf = require("protobufjs");

const { root } = protobuf.parse(`
  syntax = "proto3";
  message Line { string item = 1; uint32 quantity = 2; }
  message Order { uint64 id = 1; repeated Line lines = 2; }
`);
const Order = root.lookupType("Order");

exports.handler = async () => {
  const order = Order.fromObject({ id: 42, lines: [{ item: "tea", quantity: 2 }] });
  const wire = Order.encode(order).finish();
  const decoded = Order.toObject(Order.decode(wire), { longs: String });
  return { same: [Buffer.from(wire).toString("hex"), decoded] };
};

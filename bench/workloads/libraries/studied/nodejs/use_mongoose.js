// requires: mongoose@9.14.1
const mongoose = require("mongoose");

const schema = new mongoose.Schema(
  {
    item: { type: String, required: true, lowercase: true, trim: true },
    quantity: { type: Number, min: 1, default: 1 },
  },
  // Both options would wait for a connection, and there is no server.
  { autoCreate: false, autoIndex: false },
);
const Order = mongoose.model("Order", schema);

exports.handler = async () => {
  const order = new Order({ item: " Tea ", quantity: "2" });
  await order.validate();
  const filter = Order.find().where("quantity").gte(2).getFilter();
  return { same: { item: order.item, quantity: order.quantity, filter }, fresh: [order.id] };
};

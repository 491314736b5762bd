// requires: mongodb@7.10.1
const { BSON, MongoClient, ObjectId, UUID } = require("mongodb");

const client = new MongoClient("mongodb://127.0.0.1:27017");
const orders = client.db("shop").collection("orders");

exports.handler = async () => {
  const placed = new Date("2024-05-01T12:00:00Z");
  const order = { _id: new ObjectId(), key: new UUID(), item: "tea", placed };
  const { _id, key, ...fields } = BSON.deserialize(BSON.serialize(order));
  return {
    same: [orders.namespace, BSON.EJSON.stringify(fields)],
    fresh: [_id.toHexString(), key.toString()],
  };
};

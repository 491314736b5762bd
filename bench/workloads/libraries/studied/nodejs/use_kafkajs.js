// requires: kafkajs@2.2.4
const { AssignerProtocol, Kafka, Partitioners } = require("kafkajs");

const kafka = new Kafka({ clientId: "orders", brokers: ["127.0.0.1:9092"] });
const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner });
const partitioner = Partitioners.DefaultPartitioner();
const partitionMetadata = [0, 1, 2, 3].map((partitionId) => ({ partitionId, leader: 1 }));

exports.handler = async () => {
  const partitions = ["41", "42", "43"].map((key) =>
    partitioner({ topic: "orders", partitionMetadata, message: { key } }),
  );
  const { MemberAssignment } = AssignerProtocol;
  const encoded = MemberAssignment.encode({ version: 1, assignment: { orders: partitions } });
  const refused = await producer.send({ topic: "orders", messages: [{}] }).catch((e) => e.name);
  return { same: [MemberAssignment.decode(encoded).assignment, refused] };
};

// requires: @aws-sdk/client-sqs@3.1193.0
const { createHash } = require("node:crypto");
const { SendMessageCommand, SQSClient } = require("@aws-sdk/client-sqs");

let sent;
const client = new SQSClient({
  region: "us-east-1",
  endpoint: "http://127.0.0.1:9324",
  credentials: { accessKeyId: "dummy", secretAccessKey: "dummy" },
  requestHandler: {
    handle: async (request) => {
      sent = request;
      const { MessageBody } = await new Response(request.body).json();
      const MD5OfMessageBody = createHash("md5").update(MessageBody).digest("hex");
      const body = Buffer.from(JSON.stringify({ MessageId: "1", MD5OfMessageBody }));
      return { response: { statusCode: 200, headers: {}, body } };
    },
  },
});

exports.handler = async () => {
  const { MD5OfMessageBody } = await client.send(
    new SendMessageCommand({ QueueUrl: "http://127.0.0.1:9324/1/orders", MessageBody: "order 42" }),
  );
  return {
    same: [sent.headers["x-amz-target"], MD5OfMessageBody],
    fresh: [sent.headers["amz-sdk-invocation-id"]],
  };
};

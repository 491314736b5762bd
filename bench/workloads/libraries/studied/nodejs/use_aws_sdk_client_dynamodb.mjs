// requires: @aws-sdk/client-dynamodb@3.1189.0 @aws-sdk/lib-dynamodb@3.1186.0
import { DynamoDBClient } from "@aws-sdk/client-dynamodb";
import { DynamoDBDocumentClient, TransactWriteCommand } from "@aws-sdk/lib-dynamodb";

let sent;
// Stands in for the service, after the SDK has marshalled and signed the request.
const requestHandler = {
  async handle(request) {
    sent = { headers: request.headers, body: await new Response(request.body).json() };
    return { response: { statusCode: 200, headers: {}, body: Buffer.from("{}") } };
  },
};
const documents = DynamoDBDocumentClient.from(
  new DynamoDBClient({ endpoint: "http://127.0.0.1:8000", requestHandler }),
);

export const handler = async () => {
  const Put = { TableName: "orders", Item: { id: 42, items: ["tea", "milk"] } };
  await documents.send(new TransactWriteCommand({ TransactItems: [{ Put }] }));
  return {
    same: sent.body.TransactItems,
    fresh: [sent.body.ClientRequestToken, sent.headers["amz-sdk-invocation-id"]],
  };
};

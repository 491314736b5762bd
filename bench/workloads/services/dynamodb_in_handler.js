// One DynamoDB call, with a client that the handler makes.
'use strict';

const { DynamoDBClient, GetItemCommand } = require('@aws-sdk/client-dynamodb');

exports.handler = async () => {
  const client = new DynamoDBClient();
  const order = await client.send(
    new GetItemCommand({ TableName: 'orders', Key: { id: { S: '1' } } }),
  );
  client.destroy();
  return order.Item.state.S;
};

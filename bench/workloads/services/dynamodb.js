// One DynamoDB call, with a client from init.
'use strict';

const { DynamoDBClient, GetItemCommand } = require('@aws-sdk/client-dynamodb');

const client = new DynamoDBClient();

exports.handler = async () => {
  const order = await client.send(
    new GetItemCommand({ TableName: 'orders', Key: { id: { S: '1' } } }),
  );
  return order.Item.state.S;
};

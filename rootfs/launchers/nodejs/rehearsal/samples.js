// Made-up requests and responses. A serialiser ignores the fields that its operation lacks.
'use strict';

const WORD = 'rehearsal';
const MD5_OF_WORD = require('node:crypto').createHash('md5').update(WORD).digest('hex');
const TEXT_FIELDS = `Body Bucket FunctionName Key KeyId Message MessageBody Name Namespace
  PartitionKey Payload Prefix QueueUrl ReceiptHandle RoleArn RoleSessionName SecretId StreamName
  Subject TopicArn input logGroupName logStreamName modelId stateMachineArn`.split(/\s+/);
const ITEM = {
  id: { S: WORD },
  count: { N: '1' },
  parts: { L: [{ M: { isDone: { BOOL: true } } }] },
};
const PLAIN_ITEM = { id: WORD, count: 1, parts: [{ isDone: true }] };
const XML_SERVICES = /-(cloudfront|route-53|s3|s3-control)$/;
const MISSING_FIELD = /HTTP label: (\w+)/;

/**
 * If `error` names a missing field, adds that field to later requests. Returns whether it did.
 * @param {unknown} error
 */
function learnFrom(error) {
  const [, field] = MISSING_FIELD.exec(String(error)) ?? [];
  return Boolean(field) && !TEXT_FIELDS.includes(field) && TEXT_FIELDS.push(field) > 0;
}

/** @param {string} name The SDK package's name. */
function request(name) {
  if (name.endsWith('-eventbridge')) return { Name: WORD, Entries: [{ Source: WORD }] };
  if (!name.endsWith('-dynamodb')) return Object.fromEntries(TEXT_FIELDS.map((it) => [it, WORD]));
  const item = name.includes('/lib-') ? PLAIN_ITEM : ITEM;
  return { TableName: WORD, Key: { id: item.id }, Item: item, ExpressionAttributeValues: item };
}

/**
 * @param {any} sent The request, whose type shows the protocol.
 * @param {string} name
 * @param {string} command
 */
function response({ headers }, name, command) {
  const type = headers['content-type'] ?? (XML_SERVICES.test(name) ? 'xml' : 'json');
  if (headers['x-amz-target']?.startsWith('DynamoDB')) {
    return JSON.stringify({ Item: ITEM, Items: [ITEM], Count: 1 });
  }
  if (type.includes('json')) return JSON.stringify({ MD5OfMessageBody: MD5_OF_WORD });
  const tag = command.replace(/Command$/, 'Result');
  return type.includes('cbor') ? '' : `<Response><${tag}><Id>1</Id></${tag}></Response>`;
}

module.exports = { learnFrom, request, response };

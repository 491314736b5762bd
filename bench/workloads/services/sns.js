// One SNS call, which is a form and has XML for an answer.
'use strict';

const { SNS } = require('@aws-sdk/client-sns');

const client = new SNS();
const TopicArn = 'arn:aws:sns:us-east-1:000000000000:orders';

exports.handler = async () => (await client.publish({ TopicArn, Message: '1' })).MessageId;

// One S3 call, which has the longest endpoint rules.
'use strict';

const { GetObjectCommand, S3Client } = require('@aws-sdk/client-s3');

const client = new S3Client({ forcePathStyle: true });

exports.handler = async () => {
  const order = await client.send(new GetObjectCommand({ Bucket: 'orders', Key: '1' }));
  return order.Body.transformToString();
};

// Streams a line, and then does what the path says.
/* global awslambda */
'use strict';

const { Readable } = require('node:stream');
const { pipeline } = require('node:stream/promises');
const { setTimeout: sleep } = require('node:timers/promises');

let requests = 0;

function* mebibytes(count) {
  for (let index = 0; index < count; index++) yield Buffer.alloc(1 << 20, index);
}

exports.handler = awslambda.streamifyResponse(async ({ rawPath }, stream) => {
  if (rawPath === '/teapot') {
    stream = awslambda.HttpResponseStream.from(stream, { statusCode: 418, cookies: ['a=1'] });
  }
  stream.write(`request ${++requests}\n`);
  if (rawPath === '/fail') throw new RangeError('in mid-stream');
  if (rawPath === '/stall') await sleep(5000);
  await pipeline(Readable.from(mebibytes(rawPath === '/large' ? 8 : 0)), stream);
});

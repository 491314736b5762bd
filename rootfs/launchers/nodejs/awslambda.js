// The global `awslambda`, through which a handler asks to stream its response.
'use strict';

/** @typedef {import('./response-stream.js').ResponseStream} ResponseStream */

// The symbol that marks a streaming handler on Lambda. Frameworks copy it to their wrappers.
const STREAMING = Symbol.for('aws.lambda.runtime.handler.streaming');

/** @param {Function} handler */
function streamifyResponse(handler) {
  return Object.assign(handler, { [STREAMING]: 'response' });
}

const HttpResponseStream = {
  /**
   * @param {ResponseStream} stream
   * @param {object} prelude The status code, headers and cookies.
   */
  from(stream, prelude) {
    stream.setContentType('application/vnd.awslambda.http-integration-response');
    stream.setPrelude(JSON.stringify(prelude) + '\0'.repeat(8));
    return stream;
  },
};

function install() {
  // AWS's libraries reassign this global and add to it, perhaps before the launcher runs.
  const scope = /** @type {{awslambda?: object}} */ (globalThis);
  scope.awslambda = Object.assign(scope.awslambda ?? {}, { HttpResponseStream, streamifyResponse });
}

/** @param {Function} handler */
function isStreaming(handler) {
  return STREAMING in handler;
}

module.exports = { install, isStreaming };

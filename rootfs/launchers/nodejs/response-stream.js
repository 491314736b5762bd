// A streamed response. This module is loaded only for a handler that streams.
'use strict';

const { Writable } = require('node:stream');
const { finished } = require('node:stream/promises');

const { describe } = require('./errors.js');
const imports = require('./imports.js');

/**
 * @typedef {import('./handler.js').UserCode} UserCode
 * @typedef {import('./runtime-api.js').RuntimeApi} RuntimeApi
 */

const ERROR_TYPE = 'Lambda-Runtime-Function-Error-Type';
const ERROR_BODY = 'Lambda-Runtime-Function-Error-Body';
const NOT_FOR_HEADERS = /[^\t -~]/g;

/** A streaming handler's second argument. Its writes block, so no data waits in a buffer. */
class ResponseStream extends Writable {
  #api;
  #requestId;
  #contentType = 'application/octet-stream';
  #prelude = '';
  /** @type {'unsent' | 'open' | 'over'} */
  #state = 'unsent';

  /**
   * @param {RuntimeApi} api
   * @param {string} requestId
   */
  constructor(api, requestId) {
    super();
    this.#api = api;
    this.#requestId = requestId;
  }

  /** @param {string} type */
  setContentType(type) {
    if (this.#state !== 'unsent') throw new Error('Cannot set the content type after a write');
    if (String(type).match(NOT_FOR_HEADERS)) throw new TypeError('Invalid content type');
    this.#contentType = type;
  }

  /** @param {string} text It waits for the first write, so that an error can still replace it. */
  setPrelude(text) {
    this.#prelude = text;
  }

  /**
   * As on Lambda, what is neither text nor bytes is sent as JSON.
   * @param {unknown} chunk
   * @param {any[]} rest
   */
  write(chunk, ...rest) {
    const isRaw = typeof chunk === 'string' || chunk instanceof Uint8Array;
    return super.write(isRaw ? chunk : JSON.stringify(chunk), ...rest);
  }

  /** @type {Writable['_write']} */
  _write(chunk, _encoding, callback) {
    if (this.#state === 'over') return callback(new Error('The response has ended'));
    this.#open();
    this.#api.sendChunk(chunk);
    callback();
  }

  /** @type {Writable['_final']} */
  _final(callback) {
    this.conclude();
    callback();
  }

  /**
   * The user's code as an ordinary handler, which is done once it has settled and this
   * stream has ended.
   * @param {UserCode} code
   * @returns {UserCode}
   */
  feedFrom(code) {
    const handler = /** @type {Function} */ (code.handler);
    const ended = finished(this);
    // Not an unhandled rejection: the handler may yet catch it, or fail with an error of its own.
    ended.catch(() => {});
    return {
      ...code,
      streams: true,
      handler: async (event, context) => {
        await handler(event, this, context);
        await ended;
      },
    };
  }

  /**
   * Ends the response, unless it has ended.
   * @param {string} [error] Lambda's error JSON.
   */
  conclude(error = this.errored ? describe(this.errored) : undefined) {
    if (this.#state === 'over') return;
    if (error && this.#state === 'unsent') {
      this.#api.post(`invocation/${this.#requestId}/error`, error);
    } else {
      this.#open();
      this.#api.endChunks(error ? trailers(error) : '');
    }
    this.#state = 'over';
  }

  #open() {
    if (this.#state !== 'unsent') return;
    this.#state = 'open';
    const headers =
      'Lambda-Runtime-Function-Response-Mode: streaming\r\n' +
      `Content-Type: ${this.#contentType}\r\nTrailer: ${ERROR_TYPE}, ${ERROR_BODY}\r\n`;
    this.#api.startChunks(`invocation/${this.#requestId}/response`, headers, imports.take());
    this.#api.sendChunk(Buffer.from(this.#prelude));
  }
}

/** @param {string} error Lambda's error JSON. */
function trailers(error) {
  const type = String(JSON.parse(error).errorType).replace(NOT_FOR_HEADERS, '?');
  return `${ERROR_TYPE}: ${type}\r\n${ERROR_BODY}: ${Buffer.from(error).toString('base64')}\r\n`;
}

module.exports = { ResponseStream };

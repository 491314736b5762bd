// Answers init's reads of secrets and parameters from the record of an earlier run.
'use strict';

const { createHash } = require('node:crypto');
const http = require('node:http');
const https = require('node:https');

/** Prefixes of the `X-Amz-Target` header of the calls that are recorded. */
const READS = [
  'AmazonSSM.GetParameter',
  'TrentService.Decrypt',
  'secretsmanager.BatchGetSecretValue',
  'secretsmanager.GetSecretValue',
];

const plainRequest = http.request;
/** @type {import('./runtime-api.js').RuntimeApi | undefined} Set only during init. */
let agent;
/** @type {Map<string, number>} A read that init repeats may be waiting for a change. */
const counts = new Map();

/** @param {import('./runtime-api.js').RuntimeApi} api */
function begin(api) {
  agent = api;
  for (const module of [http, https]) {
    const send = /** @type {Function} */ (module.request);
    module.request = function request(/** @type {any[]} */ ...values) {
      const route = agent && routeOf(values[0]);
      if (!route) return send(...values);
      const [options, callback] = values;
      if (!agent?.has(route)) return record(send(...values), route);
      const [host, port] = agent.address.split(':');
      const headers = { 'content-length': options.headers['content-length'] ?? 0 };
      const path = `/2018-06-01/runtime/${route}`;
      return plainRequest({ host, port, path, headers, agent: false }, callback);
    };
  }
}

function end() {
  agent = undefined;
}

/** Stops recording and replaying calls, until the returned function is called. */
function suspend() {
  const api = agent;
  end();
  return () => (agent = api);
}

/** @param {any} options As the AWS SDK passes them, with the hash of the body in a header. */
function routeOf(options) {
  const { 'x-amz-target': target, 'x-amz-content-sha256': body } = options?.headers ?? {};
  if (!body || !READS.some((start) => String(target).startsWith(start))) return undefined;
  const place = [options.host ?? options.hostname, options.port];
  const asked = JSON.stringify([...place, signerOf(options.headers.authorization), target, body]);
  const key = createHash('sha256').update(asked).digest('hex');
  counts.set(key, (counts.get(key) ?? 0) + 1);
  return `fcfaas/answers/${key}-${counts.get(key)}`;
}

/**
 * Identifies who signed a call, as another account may have a secret of the same name. All keys of
 * the function's role count as one signer, so that a rotation changes nothing.
 * @param {unknown} authorization
 */
function signerOf(authorization) {
  const [, id] = /Credential=([^/]*)/.exec(String(authorization)) ?? [];
  // Read the expiration last, which tells the native library that no copy of the key is kept.
  const [own] = [process.env.AWS_ACCESS_KEY_ID, process.env.AWS_CREDENTIAL_EXPIRATION];
  return id === own ? 'the role' : id;
}

/**
 * @param {http.ClientRequest} request
 * @param {string} route
 */
function record(request, route) {
  return request.prependOnceListener('response', (response) => {
    if (response.statusCode !== 200) return;
    /** @type {Buffer[]} */
    const pieces = [];
    const { push } = response;
    // Wrap `push`, because a `data` listener would start the stream before the SDK is reading it.
    response.push = (piece) => {
      if (piece) pieces.push(piece);
      else agent?.store(route, Buffer.concat(pieces).toString());
      return push.call(response, piece);
    };
  });
}

module.exports = { begin, end, suspend };

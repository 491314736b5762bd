// Drives throwaway clients before the checkpoint, so that no request is a library's first.
//
// A rewind undoes lazy loading and compilation. No handler runs here, and every call goes to a
// stub in this process.
'use strict';

const { once } = require('node:events');
const { clearTimeout, setTimeout } = require('node:timers');

const engine = require('../engine.js');
const timers = require('../timers.js');
const watch = require('../watch.js');
const aws = require('./aws.js');
const observers = require('./observers.js');
const sources = require('./sources.js');
const { AGENT, Stub } = require('./stub.js');

/** @typedef {(round: number) => Promise<unknown>} Act */

const ROUNDS = 40;
/** The rounds after the last full collection. They recreate the object shapes that it dropped. */
const ENCORES = 4;
/**
 * Time limits. A first call gains the most, so on a slow host repeats end before first calls do.
 */
const [REPEATING_MS, PATIENCE_MS] = [5000, 25_000];
/** The limit on memory growth. The agent allows more, for the call that crosses this limit. */
const MAX_GROWTH_BYTES = 40 << 20;
const HTTP_CLIENTS = /^((node:)?https?|axios|got|node-fetch|superagent)$/;
const DISPATCHER = Symbol.for('undici.globalDispatcher.1');

/**
 * @param {string[]} urls
 * @returns {Act}
 */
const httpAct = (urls) => async (round) => {
  const module = require(round % 2 ? 'node:https' : 'node:http');
  const agent = new module.Agent({ keepAlive: true, ...AGENT });
  const request = module.request(urls[round % 2], { agent, method: 'POST' }).end('{}');
  const [response] = await once(request, 'response');
  await once(response.resume(), 'end');
  agent.destroy();
};

/** The stub has no certificate, so this rehearses the certificate checks of a handshake. */
async function checkCertificate() {
  const crypto = require('node:crypto');
  const tls = require('node:tls');
  const certificate = new crypto.X509Certificate(tls.rootCertificates[0]);
  certificate.verify(certificate.publicKey);
  const names = { ...certificate.toLegacyObject(), subjectaltname: 'DNS:a.b.c, DNS:*.b.c' };
  tls.checkServerIdentity('d.b.c', names);
  const key = crypto.hkdfSync('sha384', 'key', '', '', 32);
  crypto.createCipheriv('aes-256-gcm', Buffer.from(key), Buffer.alloc(12)).final();
}

/**
 * @param {string} url
 * @returns {Act}
 */
const fetchAct = (url) => async () => {
  const { fetch, performance } = /** @type {any} */ (globalThis);
  await (await fetch(url, { method: 'POST', body: '{}', headers: { accept: '*/*' } })).json();
  performance.clearResourceTimings();
};

/**
 * Returns whether the rehearsed call finished in time.
 * @param {Promise<unknown>} act
 */
async function finishes(act) {
  let timer;
  const late = new Promise((resolve) => (timer = setTimeout(resolve, PATIENCE_MS, false)));
  try {
    return await Promise.race([act.then(() => true), late]);
  } finally {
    clearTimeout(timer);
  }
}

/** @param {Act[]} acts */
async function perform(acts) {
  const began = Date.now();
  const memoryLimit = process.memoryUsage.rss() + MAX_GROWTH_BYTES;
  /** @param {number} rounds */
  const repeat = async (rounds) => {
    for (const act of acts) {
      try {
        for (let round = 0; round < rounds; round++) {
          if (Date.now() > began + PATIENCE_MS || process.memoryUsage.rss() > memoryLimit) return;
          if (round > 0 && Date.now() > began + REPEATING_MS) break;
          // Empty the native library's notes, as it has room for only so many connections.
          watch.poll();
          if (!(await finishes(act(round)))) return;
        }
      } catch {
        // A made-up request may be refused. The code that ran before the refusal is still
        // rehearsed.
      }
    }
  };
  await repeat(ROUNDS);
  engine.collectAll();
  await repeat(ENCORES);
}

/**
 * Runs the rehearsal. Call it once init is over or is waiting.
 * @returns {Promise<{hasRun: boolean, hindrance?: string}>}
 */
async function run() {
  const own = sources.own();
  const imports = sources.imports(own);
  if (observers.isLoaderHooked()) {
    const wouldGain = [...imports.keys()].some((it) => it.startsWith('@aws-sdk/'));
    return { hasRun: false, hindrance: wouldGain ? 'an agent hooks the loader' : undefined };
  }
  const packages = aws.packages(imports);
  const unseen = observers.survey();
  const usesSdk = unseen.sdk && packages.length > 0;
  const usesHttp = [...imports.keys()].some((it) => HTTP_CLIENTS.test(it)) || packages.length > 0;
  // The first `fetch` installs a dispatcher for all, unless the function has its own.
  const mayFetch = unseen.fetch && !(DISPATCHER in globalThis) && !imports.has('undici');
  const usesFetch = mayFetch && own.some(({ text }) => /\bfetch\(/.test(text));
  if (!usesHttp && !usesFetch) return { hasRun: false };
  const rewrap = unseen.http ? observers.unwrapNetwork() : undefined;
  const showFiles = aws.hideFiles();
  timers.hold();
  const stub = new Stub();
  const urls = rewrap ? await stub.listen() : [];
  const commands = sources.commands(own);
  await perform([
    ...(rewrap && usesFetch ? [fetchAct(urls[0].replace('localhost', '127.0.0.1'))] : []),
    ...(rewrap && usesHttp ? [httpAct(urls), checkCertificate] : []),
    ...(usesSdk ? aws.acts(packages, commands, stub, unseen.sdkOverHttp ? urls : []) : []),
  ]);
  if (rewrap) await stub.close();
  rewrap?.();
  showFiles();
  timers.release();
  return { hasRun: true, hindrance: unseen.sdk ? undefined : 'a tracer wraps the AWS SDK' };
}

module.exports = { run };

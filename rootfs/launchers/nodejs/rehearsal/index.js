// Drives throwaway clients before the checkpoint, so that no request is a library's first.
//
// A rewind undoes lazy loading and compilation. No handler runs here, and every call goes to a
// stub in this process.
'use strict';

const { once } = require('node:events');
const { clearTimeout, setTimeout } = require('node:timers');

const timers = require('../timers.js');
const aws = require('./aws.js');
const observers = require('./observers.js');
const sources = require('./sources.js');
const { AGENT, Stub } = require('./stub.js');

/** @typedef {(round: number) => Promise<unknown>} Act */

const ROUNDS = 40;
/** A first call gains the most, so on a slow host those go on after the repeats have ended. */
const [REPEATING_MS, PATIENCE_MS] = [5000, 25_000];
/** The agent allows more, for the call that passes this. */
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
 * Returns whether the act came to its end in time.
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

/** @param {Iterable<Act>[]} scenes */
async function perform(...scenes) {
  const began = Date.now();
  const memoryLimit = process.memoryUsage.rss() + MAX_GROWTH_BYTES;
  for (const acts of scenes) {
    for (const act of acts) {
      try {
        for (let round = 0; round < ROUNDS; round++) {
          if (Date.now() > began + PATIENCE_MS || process.memoryUsage.rss() > memoryLimit) return;
          if (round > 0 && Date.now() > began + REPEATING_MS) break;
          if (!(await finishes(act(round)))) return;
        }
      } catch {
        // A made-up request may be refused, and what came before that is rehearsed all the same.
      }
    }
  }
}

/** Call it once init is over. Returns whether there was anything to rehearse. */
async function run() {
  const own = sources.own();
  const imports = sources.imports(own);
  const packages = observers.canSeeSdk() ? [] : aws.packages(imports);
  const isHidden = !observers.canSeeNetwork();
  const usesHttp = isHidden && [...imports.keys()].some((it) => HTTP_CLIENTS.test(it));
  // The first `fetch` installs a dispatcher for all, unless the function has its own.
  const mayFetch = isHidden && !(DISPATCHER in globalThis) && !imports.has('undici');
  const usesFetch = mayFetch && own.some(({ text }) => /\bfetch\(/.test(text));
  if (packages.length === 0 && !usesHttp && !usesFetch) return false;
  const undo = [timers.hold(), aws.hideFiles()];
  const stub = new Stub();
  const urls = isHidden ? await stub.listen() : [];
  await perform(
    usesFetch ? [fetchAct(urls[0].replace('localhost', '127.0.0.1'))] : [],
    usesHttp ? [httpAct(urls)] : [],
    aws.acts(packages, sources.commands(own), stub, urls),
  );
  if (isHidden) await stub.close();
  for (const step of undo) step();
  return true;
}

module.exports = { run };

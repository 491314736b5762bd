// Rehearses the AWS SDK calls that a function's source names.
'use strict';

const { createRequire } = require('node:module');
const { Readable } = require('node:stream');

const samples = require('./samples.js');
const { AGENT, HEADERS } = require('./stub.js');

/** @typedef {import('./index.js').Act} Act */
/** @typedef {{name: string, load: NodeJS.Require}} Package */

const PACKAGE = /^@aws-sdk\/(client-[a-z0-9-]+|lib-dynamodb)$/;
const LOADED = /\/node_modules\/(@aws-sdk\/[a-z0-9-]+)\/dist-cjs\/index\.js$/;
const MAX_COMMANDS = 6;
const KEYS = {
  AWS_ACCESS_KEY_ID: 'rehearsal',
  AWS_SECRET_ACCESS_KEY: 'rehearsal',
  AWS_SESSION_TOKEN: 'rehearsal',
  AWS_CREDENTIAL_EXPIRATION: '2999-01-01T00:00:00Z',
};
const FILE_VARIABLES = ['AWS_CONFIG_FILE', 'AWS_SHARED_CREDENTIALS_FILE'];

/**
 * Points the SDK at configuration files that do not exist, and returns a function that undoes this.
 * The SDK caches each file for the whole process, even a missing one, and a handler may yet write
 * its own.
 */
function hideFiles() {
  const { env } = process;
  const earlier = FILE_VARIABLES.map((name) => env[name]);
  for (const name of FILE_VARIABLES) env[name] = `/proc/rehearsal/${name}`;
  return () =>
    FILE_VARIABLES.forEach((name, index) => {
      if (earlier[index] === undefined) delete env[name];
      else env[name] = earlier[index];
    });
}

/**
 * Loads the SDK packages that the source imports. If it imports none, uses those already loaded.
 * @param {Map<string, string>} imports
 * @returns {Package[]}
 */
function packages(imports) {
  const named = [...imports].filter(([name]) => PACKAGE.test(name));
  const loaded = Object.keys(require.cache).map((file) => [LOADED.exec(file)?.[1] ?? '', file]);
  const chosen = named.length > 0 ? named : loaded.filter(([name]) => PACKAGE.test(name));
  return chosen.flatMap(([name, importer]) => {
    const load = createRequire(importer);
    try {
      load(name);
      return [{ name, load }];
    } catch {
      // The handler will meet the same error, as it would without a rehearsal.
      return [];
    }
  });
}

/**
 * Runs `start` with dummy keys. None of the function's code can run before its own keys are back.
 * @param {() => Promise<unknown>} start
 */
async function withOwnKeys(start) {
  await new Promise(setImmediate);
  const { env } = process;
  const kept = ['AWS_EXECUTION_ENV', 'AWS_REGION', ...FILE_VARIABLES].map((it) => [it, env[it]]);
  process.env = { ...Object.fromEntries(kept), ...KEYS };
  const done = start();
  done.catch(() => {});
  await new Promise((resolve) => process.nextTick(resolve));
  process.env = env;
  return done;
}

/**
 * @param {string} name
 * @param {NodeJS.Require} load
 * @param {object} options
 * @returns {any}
 */
function makeClient(name, load, options) {
  const exported = load(name);
  if (exported.DynamoDBDocumentClient) {
    const client = makeClient('@aws-sdk/client-dynamodb', load, options);
    return exported.DynamoDBDocumentClient.from(client);
  }
  const kind = Object.keys(exported).find((it) => /^[A-Z]\w+Client$/.test(it)) ?? '';
  return new exported[kind](options);
}

/**
 * @param {Package[]} chosen
 * @param {string[]} commands
 * @param {{reply: string}} stub
 * @param {string[]} urls The stub's, or none if nothing may use the network.
 * @returns {Generator<Act>}
 */
function* acts(chosen, commands, stub, urls) {
  for (const { name, load } of chosen) {
    const exported = load(name);
    const all = Object.keys(exported).filter((it) => /^(Get|List|Describe)\w*Command$/.test(it));
    const named = commands.filter((it) => Object.hasOwn(exported, it)).slice(0, MAX_COMMANDS);
    const isServed =
      name.endsWith('client-dynamodb') && chosen.some((it) => it.name.includes('/lib-'));
    for (const command of named.length > 0 || isServed ? named : all.slice(0, 1)) {
      yield (round) => call(name, load, command, stub, urls[round % 4 === 3 ? 1 : 0]);
    }
  }
}

/**
 * Rehearses one call. It uses a new client, because each request's call will also be a client's
 * first.
 * @param {string} name
 * @param {NodeJS.Require} load
 * @param {string} command
 * @param {{reply: string}} stub
 * @param {string | undefined} url
 */
async function call(name, load, command, stub, url) {
  const inMemory = {
    handle: async () => {
      const body = Readable.from([Buffer.from(stub.reply)]);
      return { response: { statusCode: 200, headers: { ...HEADERS }, body } };
    },
  };
  const endpoint = url ?? 'http://localhost';
  const options = {
    defaultsMode: 'legacy',
    disableHostPrefix: true,
    endpoint,
    endpointDiscoveryEnabled: false,
    forcePathStyle: true,
    maxAttempts: 1,
    requestHandler: url ? { httpAgent: AGENT, httpsAgent: AGENT } : inMemory,
  };
  /** @type {any} */
  let client;
  /** @type {(next: Function) => (call: any) => unknown} */
  const prompt = (next) => (sent) => {
    const { protocol, hostname, port } = sent.request;
    if (`${protocol}//${hostname}${port ? `:${port}` : ''}` !== endpoint) {
      throw new Error('the endpoint rules lead away from the stub');
    }
    stub.reply = samples.response(sent.request, name, command);
    return next(sent);
  };
  try {
    await withOwnKeys(async () => {
      client = makeClient(name, load, options);
      // The stub does not speak HTTP/2.
      if (client.config.requestHandler.metadata?.handlerProtocol === 'h2') {
        client = makeClient(name, load, { ...options, requestHandler: inMemory });
      }
      await client.config.credentials();
    });
    client.middlewareStack.add(prompt, { step: 'deserialize', priority: 'low' });
    const result = await client.send(new (load(name)[command])(samples.request(name)));
    await result.Body?.transformToString?.();
  } catch (error) {
    if (!samples.learnFrom(error)) throw error;
  } finally {
    client?.destroy();
  }
}

module.exports = { acts, hideFiles, packages };

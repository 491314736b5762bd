// Loading the user's handler, and calling it by Lambda's conventions.
'use strict';

const fs = require('node:fs');
const { pathToFileURL } = require('node:url');

const { describe, IS_NEW_CLIENT, LauncherError } = require('./errors.js');
const { locate } = require('./locate.js');
const { logError } = require('./logging.js');

/**
 * @typedef {import('./runtime-api.js').Headers} Headers
 * @typedef {(error?: unknown, result?: unknown) => void} Callback
 * @typedef {object} UserCode
 * @property {(event: unknown, context: Context, callback: Callback) => any} handler
 * @property {(() => unknown) | undefined} beforeRequest
 * @property {boolean} [streams] If so, it is over once nothing is pending.
 */

/**
 * NODE_PATH folders that need no special handling: the image links to the first, and the others are
 * searched last anyway.
 */
const USUAL_FOLDERS = ['/opt/nodejs/node_modules', '/var/runtime', '/var/task'];
const UNSETTLED =
  'The event loop ran empty, and the promise that the handler returned never settled';

const {
  AWS_LAMBDA_FUNCTION_MEMORY_SIZE,
  AWS_LAMBDA_FUNCTION_NAME,
  AWS_LAMBDA_FUNCTION_VERSION,
  AWS_LAMBDA_LOG_GROUP_NAME,
  AWS_LAMBDA_LOG_STREAM_NAME,
} = process.env;

/**
 * Imports `folder/module.export`, where the export may be nested.
 * @param {string} root
 * @param {string} name
 * @returns {Promise<UserCode>}
 */
async function load(root, name) {
  const listed = process.env.NODE_PATH?.split(':') ?? [];
  if (listed.some((folder) => !USUAL_FOLDERS.includes(folder) && fs.existsSync(folder))) {
    require('./rehearsal/observers.js').makeOwnChange(require('./node-path.js').install);
  }
  const { file, stem, keys } = locate(root, name);
  const exported = await importModule(file).catch((error) => {
    if (error instanceof SyntaxError) {
      throw new LauncherError('UserCodeSyntaxError', `${error} (loading ${stem})`, error);
    }
    const isMissing = ['MODULE_NOT_FOUND', 'ERR_MODULE_NOT_FOUND'].includes(error?.code);
    throw isMissing ? new LauncherError('ImportModuleError', String(error), error) : error;
  });
  const find = (/** @type {any} */ start) => keys.reduce((object, key) => object?.[key], start);
  const handler = find(exported) ?? find(exported?.default);
  if (typeof handler !== 'function') {
    const problem = handler === undefined ? 'undefined or not exported' : 'not a function';
    throw new LauncherError('HandlerNotFound', `${name} is ${problem}`);
  }
  return { handler, beforeRequest: exported.fcfaasBeforeRequest };
}

/**
 * @param {string} file
 * @returns {Promise<any>}
 */
async function importModule(file) {
  if (!file.endsWith('.mjs')) {
    try {
      return require(file);
    } catch (error) {
      if (!needsImport(file, Object(error))) throw error;
    }
  }
  return import(pathToFileURL(require.resolve(file)).href);
}

/**
 * Whether `require` failed because this file is an ES module, and not a file that it requires.
 * @param {string} file
 * @param {NodeJS.ErrnoException} error
 */
function needsImport(file, { code, message }) {
  // From Node.js 20, `require` fails only for an ES module with a top-level await.
  if (code === 'ERR_REQUIRE_ASYNC_MODULE') {
    return !message.includes(`From ${require.resolve(file)} `);
  }
  return code === 'ERR_REQUIRE_ESM' && message.includes(`ES Module ${require.resolve(file)} `);
}

/** The handler's second argument. */
class Context {
  callbackWaitsForEmptyEventLoop = true;
  functionName = AWS_LAMBDA_FUNCTION_NAME;
  functionVersion = AWS_LAMBDA_FUNCTION_VERSION;
  memoryLimitInMB = AWS_LAMBDA_FUNCTION_MEMORY_SIZE;
  logGroupName = AWS_LAMBDA_LOG_GROUP_NAME;
  logStreamName = AWS_LAMBDA_LOG_STREAM_NAME;

  /**
   * @param {Headers} headers
   * @param {Callback} done Answers at once.
   */
  constructor(headers, done) {
    const clientContext = headers.get('Lambda-Runtime-Client-Context');
    const deadline = Number(headers.get('Lambda-Runtime-Deadline-Ms'));
    this.awsRequestId = headers.get('Lambda-Runtime-Aws-Request-Id');
    this.invokedFunctionArn = headers.get('Lambda-Runtime-Invoked-Function-Arn');
    this.tenantId = headers.get('Lambda-Runtime-Aws-Tenant-Id');
    /** @type {unknown} */
    this.clientContext = clientContext && JSON.parse(clientContext);
    this.getRemainingTimeInMillis = () => Math.max(deadline - Date.now(), 0);
    this.done = done;
    this.succeed = (/** @type {unknown} */ result) => done(null, result);
    this.fail = (/** @type {unknown} */ error) => done(error ?? 'handled');
  }
}

/** @type {(() => void) | undefined} Ends the running request once the event loop is empty. */
let onEmptyLoop;
process.on('beforeExit', () => onEmptyLoop?.());

/**
 * Runs one request, and calls `answer` once, with the JSON of its result or error.
 * @param {UserCode} code
 * @param {Headers} headers
 * @param {string} body
 * @param {(failed: boolean, json: string) => void} answer
 */
function call({ handler, beforeRequest, streams }, headers, body, answer) {
  let isAnswered = false;
  /** @type {(failed: boolean, value: unknown) => void} */
  const finish = (failed, value) => {
    if (isAnswered) return;
    let json;
    try {
      json = failed ? describe(value) : (JSON.stringify(value) ?? 'null');
    } catch {
      const message = 'Unable to stringify response body';
      return finish(
        true,
        IS_NEW_CLIENT ? new LauncherError('JSONStringifyError', message) : new Error(message),
      );
    }
    isAnswered = true;
    onEmptyLoop = undefined;
    if (failed) logError('Invoke Error', value);
    answer(failed, json);
  };
  /** @type {Callback} */
  const done = (error, result) => {
    const failed = error !== undefined && error !== null;
    finish(failed, failed ? error : result);
  };
  const context = new Context(headers, done);
  /** @type {Callback} */
  const callback = (error, result) => {
    if (error || !context.callbackWaitsForEmptyEventLoop) done(error, result);
    else if (!isAnswered) onEmptyLoop = () => done(error, result);
  };
  const fail = IS_NEW_CLIENT ? finish.bind(null, true) : context.fail;
  const run = () => {
    const returned = handler(JSON.parse(body || '{}'), context, callback);
    if (typeof returned?.then === 'function') {
      const mustSettle = IS_NEW_CLIENT || handler.constructor.name === 'AsyncFunction';
      if (mustSettle && !streams && onEmptyLoop === done) {
        onEmptyLoop = () => fail(new LauncherError('NodeJsExit', UNSETTLED));
      }
      returned.then(context.succeed, fail);
    } else if (IS_NEW_CLIENT && handler.length < 3) {
      context.succeed(returned);
    }
  };
  // A handler that never calls back gives null.
  onEmptyLoop = done;
  try {
    if (beforeRequest) Promise.resolve(beforeRequest()).then(run).catch(fail);
    else run();
  } catch (error) {
    fail(error);
  }
}

module.exports = { call, load };

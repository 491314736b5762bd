// Runs a Node.js Lambda handler against the Lambda Runtime API.
'use strict';

const { order } = require('./preload.js');

const awslambda = require('./awslambda.js');
const { describe, LauncherError } = require('./errors.js');
const { call, load } = require('./handler.js');
const imports = require('./imports.js');
const { Lifecycle } = require('./lifecycle.js');
const logging = require('./logging.js');
const { result, RuntimeApi } = require('./runtime-api.js');

/**
 * @typedef {import('./handler.js').UserCode} UserCode
 * @typedef {typeof import('./response-stream.js')} Streaming
 */

/** Answers events, one after the other, for as long as the process lives. */
class Server {
  /** @type {UserCode | undefined} Set once it is loaded. */
  #code;
  /** @type {string | undefined} The request that has yet to be answered. */
  #requestId;
  /** @type {{route: string, body: string} | undefined} Its answer, which is about to be sent. */
  #answer;
  /** @type {Streaming | undefined} Only for a handler that streams. */
  #streaming;
  /** @type {InstanceType<Streaming['ResponseStream']> | undefined} */
  #stream;
  #hasServed = false;
  #isTraced = false;
  #api;
  #lifecycle;

  /** @param {RuntimeApi} api */
  constructor(api) {
    this.#api = api;
    this.#lifecycle = new Lifecycle(api, (headers, body) => this.#serve(headers, body));
  }

  async init() {
    this.#lifecycle.beginInit(order);
    this.#code = await load(process.env.LAMBDA_TASK_ROOT ?? '', process.env._HANDLER ?? '');
    if (awslambda.isStreaming(this.#code.handler))
      this.#streaming = require('./response-stream.js');
    await this.#lifecycle.endInit();
    imports.take();
  }

  /**
   * Reports an uncaught error and ends the process, as Lambda does.
   * @param {string} heading
   * @param {unknown} error
   * @param {number} status
   */
  abort(heading, error, status) {
    logging.logError(heading, error);
    // Ignore errors from timers that were run early: they might have been cleared before their
    // time.
    if (this.#lifecycle.isFlushing) return;
    const body = describe(error);
    if (!this.#hasServed) this.#api.post('init/error', body);
    else if (this.#answer) this.#api.post(this.#answer.route, this.#answer.body);
    else if (this.#stream) this.#stream.conclude(body);
    else if (this.#requestId) this.#api.post(`invocation/${this.#requestId}/error`, body);
    process.exit(status);
  }

  /**
   * @param {import('./runtime-api.js').Headers} headers
   * @param {string} body
   */
  #serve(headers, body) {
    const code = /** @type {UserCode} */ (this.#code);
    const id = headers.get('Lambda-Runtime-Aws-Request-Id') ?? '';
    this.#hasServed = true;
    this.#requestId = id;
    logging.setRequest(id, headers.get('Lambda-Runtime-Aws-Tenant-Id'));
    this.#setTraceId(headers.get('Lambda-Runtime-Trace-Id'));
    const stream = this.#streaming && new this.#streaming.ResponseStream(this.#api, id);
    this.#stream = stream;

    call(stream ? stream.feedFrom(code) : code, headers, body, (failed, json) => {
      this.#requestId = undefined;
      if (stream) stream.conclude(failed ? json : undefined);
      else
        this.#answer = { route: `invocation/${id}/${failed ? 'error' : 'response'}`, body: json };
      // Let ready promises run first, so that any work they start is seen and finished.
      setImmediate(() => {
        const answer = this.#answer;
        this.#answer = undefined;
        this.#lifecycle.next(answer ? result(answer.route, answer.body, imports.take()) : '');
      });
    });
  }

  /** @param {string | undefined} traceId */
  #setTraceId(traceId) {
    if (traceId) process.env._X_AMZN_TRACE_ID = traceId;
    else if (this.#isTraced) delete process.env._X_AMZN_TRACE_ID;
    this.#isTraced = Boolean(traceId);
  }
}

async function main() {
  awslambda.install();
  logging.install();
  const server = new Server(await RuntimeApi.connect(process.env.AWS_LAMBDA_RUNTIME_API ?? ''));
  process.on('uncaughtException', (error) => server.abort('Uncaught Exception', error, 129));
  process.on('unhandledRejection', (reason) => {
    const error = new LauncherError('UnhandledPromiseRejection', String(reason), reason);
    server.abort('Unhandled Promise Rejection', error, 128);
  });
  await server.init().catch((error) => server.abort('Uncaught Exception', error, 1));
}

main();

// Runs a Node.js Lambda handler against the Lambda Runtime API.
'use strict';

const awslambda = require('./awslambda.js');
const connections = require('./connections.js');
const engine = require('./engine.js');
const { describe, LauncherError } = require('./errors.js');
const { call, load } = require('./handler.js');
const imports = require('./imports.js');
const logging = require('./logging.js');
const randomness = require('./randomness.js');
const { RuntimeApi } = require('./runtime-api.js');
const timers = require('./timers.js');

/**
 * @typedef {import('./handler.js').UserCode} UserCode
 * @typedef {typeof import('./response-stream.js')} Streaming
 */

/** Answers events, one after the other, for as long as the process lives. */
class Server {
  /** @type {string | undefined} The request that has yet to be answered. */
  #requestId;
  /** @type {Streaming | undefined} Only for a handler that streams. */
  #streaming;
  /** @type {InstanceType<Streaming['ResponseStream']> | undefined} */
  #stream;
  #hasStarted = false;
  #isTraced = false;
  #api;

  /** @param {RuntimeApi} api */
  constructor(api) {
    this.#api = api;
  }

  /** @param {UserCode} code */
  start(code) {
    if (awslambda.isStreaming(code.handler)) this.#streaming = require('./response-stream.js');
    this.#hasStarted = true;
    imports.take();
    engine.settleAfterInit();
    this.#api.askForEvent();
    this.#serve(code);
  }

  /**
   * Reports what nothing caught, and ends the process, as Lambda does.
   * @param {unknown} error
   * @param {number} status
   */
  abort(error, status) {
    const body = describe(error);
    console.error('Uncaught Exception', body);
    if (!this.#hasStarted) this.#api.post('init/error', body);
    else if (this.#stream) this.#stream.conclude(body);
    else if (this.#requestId) this.#api.post(`invocation/${this.#requestId}/error`, body);
    process.exit(status);
  }

  /** @param {UserCode} code */
  #serve(code) {
    timers.forgetFinished();
    // Blocking here freezes the function between requests, as Lambda does.
    const { headers, body } = this.#api.receiveEvent();
    const id = headers.get('Lambda-Runtime-Aws-Request-Id') ?? '';
    const isWarmup = id.startsWith('warmup-');
    this.#requestId = id;
    logging.setRequestId(id);
    this.#setTraceId(headers.get('Lambda-Runtime-Trace-Id'));
    const stream = this.#streaming && new this.#streaming.ResponseStream(this.#api, id);
    this.#stream = stream;

    /** @type {(failed: boolean, result: string) => void} */
    const answer = (failed, result) => {
      this.#requestId = undefined;
      if (failed) console.error('Invoke Error', result);
      if (isWarmup) engine.settleAfterWarmup();
      if (stream) {
        stream.conclude(failed ? result : undefined);
        this.#api.askForEvent();
      } else {
        const route = `invocation/${id}/${failed ? 'error' : 'response'}`;
        this.#api.postAndAskForEvent(route, result, imports.take());
      }
      setImmediate(() => this.#serve(code));
    };
    const request = () => call(stream ? stream.feedFrom(code) : code, headers, body, answer);
    if (!headers.has('Lambda-Runtime-Fcfaas-Reseed')) return request();
    // A warm-up comes this way too, or every request would have to compile what follows.
    randomness.reseed();
    timers.postponeOverdue(isWarmup);
    connections.afterNoticingCuts(request);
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
  randomness.install();
  timers.install();
  imports.install();
  const server = new Server(await RuntimeApi.connect(process.env.AWS_LAMBDA_RUNTIME_API ?? ''));
  connections.install();
  process.on('uncaughtException', (error) => server.abort(error, 129));
  process.on('unhandledRejection', (reason) => {
    server.abort(new LauncherError('UnhandledPromiseRejection', String(reason), reason), 128);
  });
  try {
    const code = await load(process.env.LAMBDA_TASK_ROOT ?? '', process.env._HANDLER ?? '');
    setImmediate(() => server.start(code));
  } catch (error) {
    server.abort(error, 1);
  }
}

main();

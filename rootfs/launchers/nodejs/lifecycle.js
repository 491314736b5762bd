// The launcher's side of the search for a checkpoint, and what it does between requests.
//
// A request takes no branch here that a warm-up does not, or V8 would throw away its code.
'use strict';

const background = require('./background.js');
const connections = require('./connections.js');
const engine = require('./engine.js');
const imports = require('./imports.js');
const { library } = require('./native.js');
const randomness = require('./randomness.js');
const timers = require('./timers.js');
const watch = require('./watch.js');

/** @typedef {import('./runtime-api.js').Headers} Headers */

/** Fetches events, and does what the agent asks in their place. */
class Lifecycle {
  /** Whether the agent is owed a report: init or a warm-up has run since the last. */
  #mustReport = false;
  #hasWarmedUp = false;
  #isFlushing = false;
  /** @type {typeof import('./recorded-calls.js') | undefined} */
  #recordedCalls;
  #api;
  #onEvent;

  /**
   * @param {import('./runtime-api.js').RuntimeApi} api
   * @param {(headers: Headers, body: string) => void} onEvent
   */
  constructor(api, onEvent) {
    this.#api = api;
    this.#onEvent = onEvent;
    // V8 would take a field that has never changed for a constant.
    this.#mustReport = true;
  }

  /** Whether the function's code is running after its request, where an error fails nothing. */
  get isFlushing() {
    return this.#isFlushing;
  }

  /**
   * Call it just before the handler is loaded.
   * @param {{isShared: boolean, stopPoint?: string}} order
   */
  beginInit({ isShared, stopPoint }) {
    if (stopPoint || !isShared) {
      this.#recordedCalls = require('./recorded-calls.js');
      this.#recordedCalls.begin(this.#api);
    }
    watch.allowStops(() => this.#waitForRestore());
  }

  /** Call it once the handler is loaded. */
  async endInit() {
    // What init did not wait for, such as a connection, would otherwise be left to a request.
    if (!watch.hasDrawn()) await background.settle();
    this.#recordedCalls?.end();
    setImmediate(() => this.next(''));
  }

  /** @param {string} result The post that ends the last request, if it has yet to be sent. */
  next(result, mayWait = true) {
    if (watch.isWatching() && mayWait && (connections.closeIdle() || background.isBusy())) {
      this.#nextOnceSettled(result);
      return;
    }
    const state = stateHeader(background.hasWork());
    const report = this.#mustReport ? this.#prepare() : '';
    // Blocking here freezes the function between requests, as Lambda does.
    const { headers, body } = this.#api.next('invocation', state + report, result);
    const chore = headers.get('Lambda-Runtime-Fcfaas-Chore');
    const isWarmup = (headers.get('Lambda-Runtime-Aws-Request-Id') ?? '').startsWith('warmup-');
    this.#mustReport = watch.isWatching() && (isWarmup || chore !== undefined);
    if (isWarmup) this.#hasWarmedUp = true;
    watch.goOn(this.#mustReport);
    if (chore !== undefined) {
      this.#doChore(chore === 'flush' ? background.flush : rehearse);
    } else if (headers.has('Lambda-Runtime-Fcfaas-Reseed')) {
      randomness.reseed();
      timers.postponeOverdue();
      connections.afterNoticingCuts(() => this.#onEvent(headers, body));
    } else {
      this.#onEvent(headers, body);
    }
  }

  /** @param {string} result */
  async #nextOnceSettled(result) {
    do await background.settle();
    while (connections.closeIdle());
    setImmediate(() => this.next(result, false));
  }

  /** @param {() => Promise<void>} chore */
  async #doChore(chore) {
    this.#isFlushing = true;
    await chore();
    this.#isFlushing = false;
    setImmediate(() => this.next(''));
  }

  /** Readies the process for a checkpoint, if one may come, and returns a header. */
  #prepare() {
    if (watch.isWatching()) {
      if (this.#hasWarmedUp) engine.settleAfterWarmup();
      else engine.settleAfterInit();
    }
    return reportHeader();
  }

  /** Has the checkpoint taken here. It returns once for each rewind and each clone. */
  #waitForRestore() {
    connections.closeIdle();
    engine.settleAfterInit();
    this.#api.next('restore', stateHeader(false) + reportHeader());
    watch.goOnAfterRestore();
    randomness.reseed();
    timers.postponeAll();
  }
}

async function rehearse() {
  if (await require('./rehearsal/index.js').run()) engine.finishCompiling();
  // What it has loaded is no request's doing.
  imports.take();
}

/** @param {boolean} hasWork */
function stateHeader(hasWork) {
  const words = (hasWork ? ' background' : '') + (library.holdsKeys() ? ' keys' : '');
  return words && `Lambda-Runtime-Fcfaas-State:${words}\r\n`;
}

function reportHeader() {
  return `Lambda-Runtime-Fcfaas-Init: ${JSON.stringify(watch.report())}\r\n`;
}

module.exports = { Lifecycle };

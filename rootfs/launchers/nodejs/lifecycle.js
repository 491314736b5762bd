// The launcher's part in finding a checkpoint, and its work between requests.
//
// A request must take no branch here that a warm-up does not, or V8 would discard optimised code.
'use strict';

const background = require('./background.js');
const connections = require('./connections.js');
const engine = require('./engine.js');
const imports = require('./imports.js');
const { library } = require('./native.js');
const preconnect = require('./preconnect.js');
const randomness = require('./randomness.js');
const observers = require('./rehearsal/observers.js');
const timers = require('./timers.js');
const watch = require('./watch.js');

/** @typedef {import('./runtime-api.js').Headers} Headers */

/** Fetches events, and does the chores that the agent sends instead of an event. */
class Lifecycle {
  /**
   * Whether a report is due to the agent, because init or a warm-up has run since the last report.
   */
  #mustReport = false;
  /** Whether a warm-up or a rehearsal has run. */
  #isWarm = false;
  /** @type {Promise<void> | undefined} Set if init has gone on past its point. */
  #lateStop;
  /** @type {string | undefined} Why a library was left out of the rehearsal. */
  #unrehearsed;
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
    // Change the field once now, or V8 would optimise it as a constant.
    this.#mustReport = true;
  }

  /** Whether the function's code is running outside a request, where an error fails no request. */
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
      observers.makeOwnChange(() => this.#recordedCalls?.begin(this.#api));
    }
    const now = () => this.#waitForRestore();
    const soon = () => (this.#lateStop = this.#stopOnceIdle());
    watch.allowStops({ now, soon }, this.#api.descriptor);
  }

  /** Call it once the handler is loaded. */
  async endInit() {
    let awaited;
    do {
      await (awaited = this.#lateStop);
      // Finish work that init did not wait for, such as a connection, so that no request has to.
      if (!watch.hasDrawn()) await background.settle();
    } while (awaited !== this.#lateStop);
    watch.holdNoMore();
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
    const report = this.#mustReport ? this.#reportHeader() : '';
    // Blocking here freezes the function between requests, as Lambda does.
    const { headers, body } = this.#api.next('invocation', state + report, result);
    const chore = headers.get('Lambda-Runtime-Fcfaas-Chore');
    const isWarmup = (headers.get('Lambda-Runtime-Aws-Request-Id') ?? '').startsWith('warmup-');
    const isPreparing = isWarmup || (chore !== undefined && chore !== 'preconnect');
    this.#mustReport = watch.isWatching() && isPreparing;
    if (isWarmup) {
      this.#isWarm = true;
      preconnect.beginWarmup();
    }
    watch.goOn(this.#mustReport);
    if (chore === 'tidy') {
      this.#tidy();
      setImmediate(() => this.next(''));
    } else if (chore === 'preconnect') {
      randomness.reseed();
      timers.postponeOverdue();
      this.#doChore(preconnect.openAll);
    } else if (chore !== undefined) {
      this.#doChore(chore === 'flush' ? background.flush : () => this.#rehearse());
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

  async #rehearse() {
    const resume = this.#recordedCalls?.suspend();
    const outcome = await require('./rehearsal/index.js').run();
    [this.#isWarm, this.#unrehearsed] = [outcome.hasRun, outcome.hindrance];
    resume?.();
    engine.compileLazily();
    // Do not report the rehearsal's modules as loaded by a request.
    imports.take();
  }

  #reportHeader() {
    const extras = { compiled_bytes: engine.compiledBytes(), unrehearsed: this.#unrehearsed };
    return `Lambda-Runtime-Fcfaas-Init: ${JSON.stringify({ ...watch.report(), ...extras })}\r\n`;
  }

  #tidy() {
    if (this.#isWarm) engine.settleAfterCalls();
    else engine.collectAll();
  }

  /**
   * Asks the agent for the checkpoint. Returns a chore to do first, or undefined after each rewind
   * and in each clone.
   */
  #askForRestore() {
    const { headers } = this.#api.next('restore', stateHeader(false) + this.#reportHeader());
    const chore = headers.get('Lambda-Runtime-Fcfaas-Chore');
    if (chore !== undefined) watch.goOn(true);
    return chore;
  }

  /** Lets the checkpoint be taken here, in the middle of a call, where nothing can be rehearsed. */
  #waitForRestore() {
    connections.closeIdle();
    engine.compileLazily();
    for (let chore; (chore = this.#askForRestore());) if (chore === 'tidy') this.#tidy();
    goOnAfterRestore();
  }

  /** Lets the checkpoint be taken once init waits only for the connections that are held back. */
  async #stopOnceIdle() {
    // Let the connecting code continue first, as it often sets a time-out.
    await undefined;
    do await background.settle(undefined, () => watch.isWatching() && timers.hold());
    while (connections.closeIdle());
    watch.stopNoMore();
    // A random draw may have stopped init in the meantime.
    for (let chore; watch.isWatching() && (chore = this.#askForRestore());) {
      if (chore === 'tidy') this.#tidy();
      else await this.#rehearse();
    }
    if (watch.isWatching()) goOnAfterRestore();
  }
}

function goOnAfterRestore() {
  watch.goOnAfterRestore();
  randomness.reseed();
  timers.release();
  connections.release();
}

/** @param {boolean} hasWork */
function stateHeader(hasWork) {
  let words = (hasWork ? ' background' : '') + (library.holdsKeys() ? ' keys' : '');
  if (watch.isWatching() && preconnect.isWanted()) words += ' preconnect';
  return words && `Lambda-Runtime-Fcfaas-State:${words}\r\n`;
}

module.exports = { Lifecycle };

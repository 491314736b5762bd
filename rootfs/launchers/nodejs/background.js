// Finishes the work that a request leaves to timers, I/O and worker threads.
//
// Lambda freezes such work, and resumes it in the next request. A rewind would lose it. So each
// timer that is due soon runs once, as it would if the next request came a minute later.
'use strict';

const { callers } = require('./callers.js');
const connections = require('./connections.js');
const known = require('./known.js');
const timers = require('./timers.js');
const watch = require('./watch.js');
const workers = require('./workers.js');

/** @typedef {import('./timers.js').Timer} Timer */

/** The most time that is spent finishing one request's background work. */
const PATIENCE_MS = 2000;
/** A timer with a longer delay than this is not run early. */
const SOON_MS = 60_000;
/** The longest chain of timers that is run, where each timer starts the next. */
const ROUNDS = 4;
/** Kinds of handle that count as active even when no work is under way. */
const STANDING = /^(Timeout|MessagePort|(Pipe|TTY|TCP\w*|TLS|UDP|FSEvent|Signal)Wrap|StatWatcher)$/;
const REQUEST_CHANNELS = ['http.client.request.start', 'undici:request:create'];

// Keep the real timers and clock, as the function may replace the global ones with fakes.
const { setImmediate, setTimeout } = require('node:timers');
const { now } = Date;

/** @type {WeakSet<object>} Timers that only refresh a cache, which a rewind would undo anyway. */
const pollers = new WeakSet();

/** @param {Timer} timer */
function isDue(timer) {
  return timer._idleTimeout <= SOON_MS && !pollers.has(timer) && !connections.isTimeoutOfOne(timer);
}

/** Whether I/O, a child process or an immediate is under way. */
function isBusy() {
  const active = /** @type {string[]} */ (/** @type {any} */ (process).getActiveResourcesInfo());
  return active.some((kind) => !STANDING.test(kind)) || connections.areBusy();
}

/** Whether `flush` may find something to do. */
function hasWork() {
  const pending = timers.pending();
  return (pending.size > 0 && [...pending].some(isDue)) || workers.exist() || isBusy();
}

/**
 * Waits until nothing is under way.
 * @param {() => unknown} [beforeEachTurn]
 */
async function settle(deadline = now() + PATIENCE_MS, beforeEachTurn) {
  for (let turn = 0, quiet = 0; quiet < 2 && now() < deadline; turn++) {
    beforeEachTurn?.();
    const isWaiting = (quiet === 0 && turn > 8) || workers.exist();
    await new Promise((resolve) => (isWaiting ? setTimeout(resolve, 1) : setImmediate(resolve)));
    quiet = workers.areBusy() || isBusy() ? 0 : quiet + 1;
  }
}

/** Lets what is under way finish, and runs the timers that are due soon. */
async function flush() {
  const deadline = now() + PATIENCE_MS;
  await settle(deadline);
  await runTimers(deadline);
  if (!workers.exist()) return;
  await workers.flush(deadline);
  await settle(deadline);
}

/**
 * Runs the timers that are due soon, in order, so that no time-out fires before the work it guards.
 * @param {number} deadline
 */
async function runTimers(deadline) {
  /** @type {Map<Timer, {due: number, origins: string[]}>} With the callbacks that led to each. */
  const plan = new Map();
  /** @type {Set<Timer>} */
  const done = new Set();
  // `due` is on a simulated clock, which jumps from one timer to the next.
  let last = { due: 0, origins: /** @type {string[]} */ ([]) };
  while (now() < deadline) {
    /** @type {[Timer, typeof last] | undefined} */
    let next;
    for (const timer of timers.pending()) {
      const step = plan.get(timer) ?? { ...last, due: last.due + timers.timeLeft(timer) };
      plan.set(timer, step);
      const isEarlier = !next || step.due < next[1].due;
      if (isEarlier && !done.has(timer) && isDue(timer) && !isLooping(timer, step.origins)) {
        next = [timer, step];
      }
    }
    if (!next) return;
    const [timer, { due, origins }] = next;
    done.add(timer);
    last = { due, origins: [...origins, `${timer._onTimeout}`] };
    await (watch.isWatching() ? examine : run)(timer, deadline);
  }
}

/**
 * Whether a timer repeats one that has already run, judged by its callback's source. The timers of
 * promises all have the same native callback, so only the length of the chain limits them.
 * @param {Timer} timer
 * @param {string[]} origins
 */
function isLooping(timer, origins) {
  const source = `${timer._onTimeout}`;
  return origins.length >= ROUNDS || (origins.includes(source) && !source.includes('[native'));
}

/**
 * @param {Timer} timer
 * @param {number} deadline
 */
async function run(timer, deadline) {
  timers.hasten(timer);
  await new Promise((resolve) => setTimeout(resolve, 1));
  await settle(deadline);
}

/**
 * Runs one of init's timers, and notes whether its HTTP calls were all a known poller's reads.
 * @param {Timer} timer
 * @param {number} deadline
 */
async function examine(timer, deadline) {
  const { channel } = require('node:diagnostics_channel');
  /** @type {boolean[]} */
  const areReads = [];
  const note = (/** @type {any} */ { request }) => {
    areReads.push(['GET', 'HEAD'].includes(request.method) && known.isPollers(callers()));
  };
  const channels = REQUEST_CHANNELS.map((name) => channel(name));
  const earlier = new Set(timers.pending());
  for (const it of channels) it.subscribe(note);
  await run(timer, deadline);
  for (const it of channels) it.unsubscribe(note);
  if (areReads.length === 0 || areReads.includes(false)) return;
  // The poller's next round may use a new timer, so mark the new timers too.
  for (const it of timers.pending()) if (it === timer || !earlier.has(it)) pollers.add(it);
}

module.exports = { flush, hasWork, isBusy, settle };

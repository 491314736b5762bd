// Finishes the work that a request leaves to timers, I/O and worker threads.
//
// Lambda freezes such work, and resumes it in the next request. A rewind would lose it. So each
// timer that is due soon runs once, as it would if the next request came a minute later.
'use strict';

const connections = require('./connections.js');
const timers = require('./timers.js');
const watch = require('./watch.js');
const workers = require('./workers.js');

/** The most that is spent on one request's work. */
const PATIENCE_MS = 2000;
/** A longer timer is not run early. */
const SOON_MS = 60_000;
/** How many timers in a row are run, where each starts the next. */
const ROUNDS = 3;
/** Handles that are active whether or not anything is happening. */
const STANDING = /^(Timeout|MessagePort|(Pipe|TTY|TCP\w*|TLS|UDP|FSEvent|Signal)Wrap|StatWatcher)$/;
const REQUEST_CHANNELS = ['http.client.request.start', 'undici:request:create'];

// The function may replace the global ones with fakes.
const { setImmediate, setTimeout } = require('node:timers');
const { now } = Date;

/** @type {WeakSet<object>} Timers that only read. What they refresh, a rewind would undo anyway. */
const pollers = new WeakSet();

/** @param {import('./timers.js').Timer} timer */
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

/** Waits until nothing is under way. */
async function settle(deadline = now() + PATIENCE_MS) {
  for (let turn = 0, quiet = 0; quiet < 2 && now() < deadline; turn++) {
    const isWaiting = (quiet === 0 && turn > 8) || workers.exist();
    await new Promise((resolve) => (isWaiting ? setTimeout(resolve, 1) : setImmediate(resolve)));
    quiet = workers.areBusy() || isBusy() ? 0 : quiet + 1;
  }
}

/** Lets what is under way finish, and runs each timer that is due soon. */
async function flush() {
  const deadline = now() + PATIENCE_MS;
  await settle(deadline);
  /** @type {Set<string>} So that a timer which starts itself again runs only once. */
  const sources = new Set();
  for (let round = 0; round < ROUNDS; round++) {
    const due = [...timers.pending()].filter((it) => isDue(it) && !sources.has(`${it._onTimeout}`));
    due.sort(
      (one, other) => one._idleStart + one._idleTimeout - other._idleStart - other._idleTimeout,
    );
    for (const timer of due) {
      sources.add(`${timer._onTimeout}`);
      if (now() < deadline) await (watch.isWatching() ? examine : run)(timer, deadline);
    }
  }
}

/**
 * @param {import('./timers.js').Timer} timer
 * @param {number} deadline
 */
async function run(timer, deadline) {
  try {
    timers.runNow(timer);
  } catch (error) {
    console.error('Uncaught Exception', error);
  }
  await settle(deadline);
}

/**
 * Runs one of init's timers, and notes whether its HTTP calls were all reads.
 * @param {import('./timers.js').Timer} timer
 * @param {number} deadline
 */
async function examine(timer, deadline) {
  const { channel } = require('node:diagnostics_channel');
  /** @type {boolean[]} */
  const areReads = [];
  const note = (/** @type {any} */ { request }) => {
    const isRead = /\.(Get|List)/.test(request.getHeader?.('x-amz-target'));
    areReads.push(isRead || ['GET', 'HEAD'].includes(request.method));
  };
  const channels = REQUEST_CHANNELS.map((name) => channel(name));
  const earlier = new Set(timers.pending());
  for (const it of channels) it.subscribe(note);
  await run(timer, deadline);
  for (const it of channels) it.unsubscribe(note);
  if (areReads.length === 0 || areReads.includes(false)) return;
  // Its next round may be a new timer.
  for (const it of timers.pending()) if (it === timer || !earlier.has(it)) pollers.add(it);
}

module.exports = { flush, hasWork, isBusy, settle };

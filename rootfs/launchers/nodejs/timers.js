// Follows the pending timers.
//
// A rewind makes a timer unfired, but the clock goes on. So once the checkpoint is
// older than a timer's delay, every request would find it overdue and do its work.
'use strict';

/**
 * Node.js has no public way to ask whether a timer is pending and since when, or to run it.
 * @typedef {object} Fields
 * @property {boolean} _destroyed
 * @property {number} _idleStart
 * @property {number} _idleTimeout
 * @property {number | null} _repeat
 * @property {(...values: unknown[]) => void} _onTimeout
 * @property {unknown[]} [_timerArgs]
 * @typedef {NodeJS.Timeout & Fields} Timer
 */

const LEAST_PURGED = 1024;

/** @type {Set<Timer>} */
const tracked = new Set();
let purgeAt = LEAST_PURGED;

/**
 * Hears of each timer as its constructor sets a field. `timers/promises`, sockets and
 * `AbortSignal` make theirs out of sight, and an async hook would slow every promise.
 */
function install() {
  const sample = setTimeout(install);
  clearTimeout(sample);
  const field = { writable: true, enumerable: true, configurable: true };
  Object.defineProperty(Object.getPrototypeOf(sample), '_repeat', {
    set(value) {
      Object.defineProperty(this, '_repeat', { value, ...field });
      if (tracked.size >= purgeAt) purgeAt = LEAST_PURGED + 2 * pending().size;
      tracked.add(this);
    },
  });
}

/** @returns {ReadonlySet<Timer>} */
function pending() {
  if (tracked.size === 0) return tracked;
  for (const timer of tracked) if (timer._destroyed) tracked.delete(timer);
  return tracked;
}

/** Starts the overdue timers afresh. Call it before a request that follows the checkpoint. */
function postponeOverdue() {
  if (tracked.size === 0) return;
  // The clock that timers keep, to within a millisecond or so.
  const now = process.uptime() * 1000;
  for (const timer of pending()) if (timer._idleStart + timer._idleTimeout <= now) timer.refresh();
}

/** Starts every timer afresh, as one may be the time-out of what init was about to do. */
function postponeAll() {
  for (const timer of pending()) timer.refresh();
}

/**
 * Does what a timer would do when it is due.
 * @param {Timer} timer
 */
function runNow(timer) {
  if (timer._destroyed) return;
  const { _onTimeout, _idleTimeout, _timerArgs: values = [] } = timer;
  if (timer._repeat) timer.refresh();
  else clearTimeout(timer);
  // Without these, its owner could not restart it.
  Object.assign(timer, { _onTimeout, _idleTimeout });
  _onTimeout.apply(timer, values);
}

module.exports = { install, pending, postponeAll, postponeOverdue, runNow };

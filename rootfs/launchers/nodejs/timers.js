// Keeps init's timers from firing in every request.
//
// A rewind makes a timer unfired, but the clock goes on. So once the checkpoint is
// older than a timer's delay, every request would find it overdue and do its work.
'use strict';

/**
 * Node.js has no public way to ask whether a timer is pending, and since when.
 * @typedef {NodeJS.Timeout & {_destroyed: boolean, _idleStart: number, _idleTimeout: number}} Timer
 */

/** @type {Set<Timer>} The timers that predate the requests. */
const tracked = new Set();
let isTracking = true;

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
      if (isTracking) tracked.add(this);
    },
  });
}

/** Call it wherever the checkpoint may come, so that no request has to. */
function forgetFinished() {
  if (!isTracking) return;
  for (const timer of tracked) if (timer._destroyed) tracked.delete(timer);
}

/**
 * Starts the overdue timers afresh. Call it before a request that follows the checkpoint.
 * @param {boolean} isWarmup Then the checkpoint is still to come.
 */
function postponeOverdue(isWarmup) {
  isTracking = isWarmup;
  if (tracked.size === 0) return;
  // The clock that timers keep, to within a millisecond or so.
  const now = process.uptime() * 1000;
  for (const timer of tracked) {
    if (!timer._destroyed && timer._idleStart + timer._idleTimeout <= now) timer.refresh();
  }
  if (!isWarmup) tracked.clear();
}

module.exports = { forgetFinished, install, postponeOverdue };

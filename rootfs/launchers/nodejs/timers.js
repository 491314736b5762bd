// Follows the pending timers.
//
// A rewind restores a timer to pending, but the clock goes on. So once the checkpoint is older than
// a timer's delay, every request would find the timer overdue and run it.
'use strict';

/**
 * Node.js has no public way to ask whether a timer is pending and since when, or to hasten it.
 * @typedef {object} Fields
 * @property {boolean} _destroyed
 * @property {number} _idleStart
 * @property {number} _idleTimeout
 * @property {number | null} _repeat
 * @property {(...values: unknown[]) => void} _onTimeout
 * @typedef {NodeJS.Timeout & Fields} Timer
 */

const LEAST_PURGED = 1024;
const LONGEST_MS = 2 ** 31 - 1;

/** @type {Set<Timer>} */
const tracked = new Set();
let purgeAt = LEAST_PURGED;

/**
 * Tracks every timer through a field that its constructor sets. Wrapping `setTimeout` would miss
 * the timers of `timers/promises`, sockets and `AbortSignal`, and an async hook would slow every
 * promise.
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
  // `refresh` can restart a timer that has already fired, so track the timer again.
  const { refresh } = sample;
  Object.getPrototypeOf(sample).refresh = function () {
    tracked.add(this);
    return refresh.call(this);
  };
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
  for (const timer of pending()) if (timeLeft(timer) <= 0) timer.refresh();
}

/** @type {Map<Timer, number>} The suspended timers, with their original periods. */
const held = new Map();

/** Suspends the timers that are pending now. */
function hold() {
  for (const timer of pending()) {
    if (held.has(timer)) continue;
    held.set(timer, timer._idleTimeout);
    Object.assign(timer, { _idleTimeout: LONGEST_MS }).refresh();
  }
}

/** Restarts every pending timer, suspended or not. One may be the time-out of init's next step. */
function release() {
  for (const timer of pending()) {
    Object.assign(timer, { _idleTimeout: held.get(timer) ?? timer._idleTimeout }).refresh();
  }
  held.clear();
}

/**
 * Makes a timer due in a millisecond. Node.js itself then runs it, in the context that it came from.
 * @param {Timer} timer
 */
function hasten(timer) {
  const period = timer._idleTimeout;
  timer._idleTimeout = 1;
  timer.refresh();
  timer._idleTimeout = period;
}

/**
 * The milliseconds until a timer is due. The uptime matches the timers' clock to about a
 * millisecond.
 * @param {Timer} timer
 */
const timeLeft = (timer) => timer._idleStart + timer._idleTimeout - process.uptime() * 1000;

module.exports = { hasten, hold, install, pending, postponeOverdue, release, timeLeft };

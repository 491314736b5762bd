// Keeps init's timers from firing in every request.
//
// A rewind makes a timer unfired, but the clock goes on. So once the checkpoint is
// older than a timer's delay, every request would find it overdue and do its work.
'use strict';

const timers = require('node:timers');

/** @type {Map<NodeJS.Timeout, number>} The delay of each timer that predates the requests. */
const tracked = new Map();
let isTracking = true;

function install() {
  for (const name of /** @type {const} */ (['setTimeout', 'setInterval'])) {
    const tracking = new Proxy(timers[name], {
      apply(start, self, values) {
        const timer = Reflect.apply(start, self, values);
        if (isTracking) tracked.set(timer, Number(values[1]) || 1);
        return timer;
      },
    });
    Object.assign(timers, { [name]: tracking });
    Object.assign(globalThis, { [name]: tracking });
  }
}

/** Starts the overdue timers afresh. Call it before a request that follows the checkpoint. */
function postponeOverdue() {
  isTracking = false;
  if (tracked.size === 0) return;
  // The clock that timers keep, to within a millisecond or so.
  const now = process.uptime() * 1000;
  for (const [timer, delay] of tracked) {
    // Node.js has no public way to ask whether a timer is pending, and since when.
    const { _destroyed, _idleStart } = /** @type {any} */ (timer);
    if (!_destroyed && _idleStart + delay <= now) timer.refresh();
  }
  tracked.clear();
}

module.exports = { install, postponeOverdue };

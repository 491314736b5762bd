// Follows worker threads. Each has generators of its own, which are out of the launcher's reach.
'use strict';

const threads = require('node:worker_threads');

const watch = require('./watch.js');

/** @type {Map<threads.Worker, {idle: number, active: number}>} With the last reading of each. */
const running = new Map();

function install() {
  threads.Worker = new Proxy(threads.Worker, {
    construct(Worker, values, target) {
      watch.noteDraw('started a worker thread, whose generators cannot be reseeded');
      const worker = Reflect.construct(Worker, values, target);
      running.set(worker, { idle: 0, active: -1 });
      worker.once('exit', () => running.delete(worker));
      return worker;
    },
  });
}

const exist = () => running.size > 0;

/** Whether one has done anything but wait since the last call. */
function areBusy() {
  let isAnyBusy = false;
  for (const [worker, last] of running) {
    const { idle, active } = worker.performance.eventLoopUtilization();
    isAnyBusy ||= idle <= last.idle || Math.abs(active - last.active) > 0.1;
    running.set(worker, { idle, active });
  }
  return isAnyBusy;
}

module.exports = { areBusy, exist, install };

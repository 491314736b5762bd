// Starts an hour's timer of each kind in init, and says which have fired.
'use strict';

const promises = require('node:timers/promises');
const { promisify } = require('node:util');

const HOUR = 3_600_000;
const started = performance.now();
const fired = new Set();
const note = (kind) => () => fired.add(kind);

setTimeout(note('setTimeout'), HOUR);
setInterval(note('setInterval'), HOUR);
promisify(setTimeout)(HOUR).then(note('promisify'));
promises.setTimeout(HOUR).then(note('promises.setTimeout'));
promises.setInterval(HOUR).next().then(note('promises.setInterval'));
promises.scheduler.wait(HOUR).then(note('scheduler.wait'));
exports.signal = AbortSignal.timeout(HOUR);
exports.signal.onabort = note('AbortSignal.timeout');

exports.handler = async () => {
  await promises.setTimeout(20);
  return { hours: Math.floor((performance.now() - started) / HOUR), fired: [...fired] };
};

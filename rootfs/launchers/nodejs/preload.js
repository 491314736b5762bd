// Runs before any module of the function's, even one that NODE_OPTIONS names.
'use strict';

const { isMainThread } = require('node:worker_threads');

/** Reads the agent's instructions to the launcher, and removes them from the environment. */
function takeOrder() {
  const { library, PATH } = require('./native.js');
  const { env } = process;
  const [, status, order, point] = /^(\d+) (\w+) ?(.*)$/s.exec(env._FCFAAS_LAUNCH ?? '') ?? [];
  const own = `--require=${__filename} `;
  // A wrapper script may have put modules of its own ahead of this one.
  const isLate = /(^|\s)(-r|--require|--import|--(experimental-)?loader)\b/.test(
    (env.NODE_OPTIONS ?? '').split(own)[0],
  );
  delete env._FCFAAS_LAUNCH;
  for (const [name, part] of [
    ['LD_PRELOAD', ` ${PATH}`],
    ['NODE_OPTIONS', own],
  ]) {
    const rest = env[name]?.replace(part, '');
    if (rest) env[name] = rest;
    else delete env[name];
  }
  if (status) library.openStatus(Number(status));
  const isShared = order === 'watch' || order === 'prepare';
  return { isShared, mayRehearse: order === 'prepare', stopPoint: point || undefined, isLate };
}

function install() {
  const order = takeOrder();
  if (order.mayRehearse) require('./engine.js').compileAhead();
  require('./watch.js').begin(order);
  require('./randomness.js').install(order.isShared);
  require('./timers.js').install();
  require('./connections.js').install();
  require('./workers.js').install(__filename);
  require('./imports.js').install();
  // Install this late, so that the launcher's own clock reads are not taken for the function's.
  if (order.isShared) require('./clocks.js').install();
  if (order.mayRehearse) require('./rehearsal/observers.js').install();
  return order;
}

function installInWorker() {
  require('./timers.js').install();
  require('./connections.js').install();
  require('./workers.js').serveFlushes(require('./background.js').flush);
  return { isShared: false, stopPoint: undefined };
}

// Worker threads inherit the option that loads this.
module.exports = { order: isMainThread ? install() : installInWorker() };

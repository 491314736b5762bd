// Leaves V8 with no work that is nearly due. Each rewind would make it due again.
'use strict';

const { runInThisContext } = require('node:vm');

const collect = /** @type {(options?: {type: string}) => void} */ (globalThis.gc);

function settleAfterInit() {
  collect();
}

function settleAfterWarmup() {
  finishCompiling();
  // With any argument, the V8 of Node.js 18 collects the young generation alone.
  collect({ type: 'minor' });
}

/** Waits for the optimiser's thread, and installs its code. V8 has no public way to. */
function finishCompiling() {
  const { setFlagsFromString } = require('node:v8');
  setFlagsFromString('--allow-natives-syntax');
  try {
    runInThisContext('%FinalizeOptimization()');
  } catch {
    // A V8 that lacks it only has slower requests.
  }
  setFlagsFromString('--no-allow-natives-syntax');
}

module.exports = { finishCompiling, settleAfterInit, settleAfterWarmup };

// Leaves V8 with no work that is nearly due. Each rewind would make it due again.
'use strict';

const { runInThisContext } = require('node:vm');

const { library } = require('./native.js');

const collect = /** @type {(options?: {type: string}) => void} */ (globalThis.gc);

let isEager = false;
/** What compiling ahead has taken. It includes the bytecode that init needed anyway. */
let compiledBytes = 0;

/** @param {string} flags */
const setFlags = (flags) => require('node:v8').setFlagsFromString(flags);

/** Has each script's functions compiled as it loads, and not in every request that calls one. */
function compileAhead() {
  isEager = true;
  setFlags('--no-lazy');
}

/** Call it before anything is loaded that a rewind discards. */
function compileLazily() {
  if (!isEager) return;
  isEager = false;
  setFlags('--lazy');
  compiledBytes = require('node:v8').getHeapCodeStatistics().bytecode_and_metadata_size;
  // The syntax tree of a bundle is ten times its size.
  library.trimHeap();
}

/** It also drops the shapes of dead objects, and with them what calls have learnt. */
function collectAll() {
  collect();
}

/** Keeps what calls have learnt. */
function settleAfterCalls() {
  finishCompiling();
  // With any argument, the V8 of Node.js 18 collects the young generation alone. What survives
  // twice leaves it.
  collect({ type: 'minor' });
  collect({ type: 'minor' });
}

/** Waits for the optimiser's thread, and installs its code. V8 has no public way to. */
function finishCompiling() {
  setFlags('--allow-natives-syntax');
  try {
    runInThisContext('%FinalizeOptimization()');
  } catch {
    // A V8 that lacks it only has slower requests.
  }
  setFlags('--no-allow-natives-syntax');
}

module.exports = {
  collectAll,
  compileAhead,
  compiledBytes: () => compiledBytes,
  compileLazily,
  settleAfterCalls,
};

// Makes V8 finish compilation and collection that is nearly due. Otherwise each rewind would make
// that work due again.
'use strict';

const { runInThisContext } = require('node:vm');

const { library } = require('./native.js');

const collect = /** @type {(options?: {type: string}) => void} */ (globalThis.gc);

let isEager = false;
/** The bytes of bytecode after compiling ahead, including the bytecode that init needed anyway. */
let compiledBytes = 0;

/** @param {string} flags */
const setFlags = (flags) => require('node:v8').setFlagsFromString(flags);

/** Makes V8 compile all of a script's functions as it loads, instead of in every request. */
function compileAhead() {
  isEager = true;
  setFlags('--no-lazy');
}

/** Ends eager compilation. Call it before loading anything that a rewind discards. */
function compileLazily() {
  if (!isEager) return;
  isEager = false;
  setFlags('--lazy');
  compiledBytes = require('node:v8').getHeapCodeStatistics().bytecode_and_metadata_size;
  // Return the freed syntax trees to the kernel: a bundle's tree is ten times its size.
  library.trimHeap();
}

/** A full collection. It also drops the shapes of dead objects, and so V8's type feedback. */
function collectAll() {
  collect();
}

/** Finishes compilation and collects only young objects, which keeps V8's type feedback. */
function settleAfterCalls() {
  finishCompiling();
  // With any argument, the V8 of Node.js 18 collects only the young generation. An object that
  // survives two such collections moves to the old generation.
  collect({ type: 'minor' });
  collect({ type: 'minor' });
}

/** Waits for the optimiser's thread, and installs its code. V8 has no public API for this. */
function finishCompiling() {
  setFlags('--allow-natives-syntax');
  try {
    runInThisContext('%FinalizeOptimization()');
  } catch {
    // On a V8 without this function, requests are only slower.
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

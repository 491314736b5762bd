// Detects the first time that the function's own code reads a clock during init.
//
// The code may be timing a connection or setting a deadline for it. If the checkpoint came after
// the read, the checkpoint's age would count as elapsed time.
'use strict';

const { statSync } = require('node:fs');

const { callers } = require('./callers.js');
const watch = require('./watch.js');

/** A larger script is taken to be a bundle, in which most clock reads are by libraries. */
const MAX_OWN_BYTES = 256 * 1024;
/** Limits the inspections of the stack, each of which takes some microseconds. */
let looksLeft = 5000;

function look() {
  const [{ file = '/node_modules/' } = {}] = callers();
  if (file.includes('/node_modules/')) return;
  if ((statSync(file, { throwIfNoEntry: false })?.size ?? 0) > MAX_OWN_BYTES) return;
  looksLeft = 0;
  watch.noteClockRead();
}

function install() {
  for (const owner of [Date, require('node:perf_hooks').performance]) {
    const real = owner.now.bind(owner);
    const now = () => {
      if (looksLeft > 0 && watch.isWatching() && looksLeft--) look();
      return real();
    };
    Object.defineProperty(owner, 'now', { value: now, writable: true, configurable: true });
  }
}

module.exports = { install };

// Gives the console Lambda's format.
'use strict';

const { format } = require('node:util');

const LEVELS = /** @type {const} */ ({
  log: 'INFO',
  info: 'INFO',
  debug: 'DEBUG',
  warn: 'WARN',
  error: 'ERROR',
  trace: 'TRACE',
});

let requestId = 'undefined';

function install() {
  // Output must be out before the response, or a rewind would discard it.
  for (const stream of [process.stdout, process.stderr]) {
    /** @type {any} */ (stream)._handle?.setBlocking(true);
  }
  for (const [method, level] of Object.entries(LEVELS)) {
    console[/** @type {keyof LEVELS} */ (method)] = (...values) => {
      const time = new Date().toISOString();
      process.stdout.write(`${time}\t${requestId}\t${level}\t${format(...values)}\n`);
    };
  }
}

/** @param {string} id */
function setRequestId(id) {
  requestId = id;
}

module.exports = { install, setRequestId };

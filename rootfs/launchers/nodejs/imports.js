// Tracks the loading of modules. Init can be stopped between two modules. Modules that a request
// loads are reported to the owner, since each rewind discards them again.
'use strict';

const Module = require('node:module');

const { nameOf } = require('./callers.js');
const known = require('./known.js');
const observers = require('./rehearsal/observers.js');
const watch = require('./watch.js');

const MAX_NAMED = 3;

/** @type {Set<string>} */
const loaded = new Set();

function install() {
  // Every CommonJS file passes through here, and only the first time.
  const prototype = /** @type {any} */ (Module.prototype);
  const load = prototype.load;
  prototype.load = function (/** @type {string} */ file) {
    if (loaded.size < MAX_NAMED) loaded.add(encodeURI(nameOf(file)));
    watch.pass(`before ${file}`, `the loading of ${nameOf(file)}`);
    const result = load.call(this, file);
    observers.noteModule(file, this.exports);
    if (!known.adopt(file, this.exports)) watch.noteDraw('loaded a counter that it cannot renew');
    watch.pass(`after ${file}`, `the loading of ${nameOf(file)}`);
    return result;
  };
}

/** The names of the first few modules loaded since the last call, or an empty string. */
function take() {
  if (loaded.size === 0) return '';
  const names = [...loaded].join(', ');
  loaded.clear();
  return names;
}

module.exports = { install, take };

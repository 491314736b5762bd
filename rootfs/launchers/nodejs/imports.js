// Notes the modules that a request loads, which each rewind discards again.
'use strict';

const Module = require('node:module');

const MAX_NAMED = 3;

/** @type {Set<string>} */
const loaded = new Set();

function install() {
  // Every CommonJS file passes through here, and only the first time.
  const prototype = /** @type {any} */ (Module.prototype);
  const load = prototype.load;
  prototype.load = function (/** @type {string} */ file) {
    const [, packageName] = /.*\/node_modules\/((?:@[^/]+\/)?[^/]+)/.exec(file) ?? [];
    if (loaded.size < MAX_NAMED) loaded.add(encodeURI(packageName ?? file));
    return load.call(this, file);
  };
}

/** The first few that were loaded since the last call; empty if none was. */
function take() {
  if (loaded.size === 0) return '';
  const names = [...loaded].join(', ');
  loaded.clear();
  return names;
}

module.exports = { install, take };

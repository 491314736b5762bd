// Finds the module that a handler's name means.
'use strict';

const fs = require('node:fs');
const Module = require('node:module');
const path = require('node:path');

const { LauncherError } = require('./errors.js');

const EXTENSIONS = ['.js', '.mjs', '.cjs'];

/** @typedef {{stem: string, keys: string[]}} Reading A module, and the way to its export. */

/**
 * Finds the handler's module. A dot in `name` may separate folders, parts of a file name or nested
 * exports. As on Lambda, the package is searched before the layers, and shorter module names first.
 * @param {string} root
 * @param {string} name
 * @returns {Reading & {file: string}}
 */
function locate(root, name) {
  const all = readings(name);
  for (const folder of folders(root, name)) {
    for (const { stem, keys } of all) {
      const file = EXTENSIONS.map((end) => path.join(folder, stem + end)).find(fs.existsSync);
      if (file) return { file, stem, keys };
    }
  }
  // The module may be a folder with an index, or a package. If not, `require` reports the error.
  const [{ stem, keys }] = all;
  const places = [...folders(root, name)].map((folder) => path.join(folder, stem));
  return { file: places.find(fs.existsSync) ?? places[0], stem, keys };
}

/**
 * @param {string} name
 * @returns {Reading[]}
 */
function readings(name) {
  const plain = name.replaceAll('\\', '/');
  const folder = plain.slice(0, plain.lastIndexOf('/') + 1);
  const parts = plain.slice(folder.length).split('.');
  if (parts.length < 2 || parts.includes('')) {
    throw new LauncherError('MalformedHandlerName', `Bad handler '${name}': use MODULE.FUNCTION`);
  }
  const all = [];
  for (let count = 1; count < parts.length; count++) {
    for (const separator of count === 1 ? ['/'] : ['/', '.']) {
      all.push({ stem: folder + parts.slice(0, count).join(separator), keys: parts.slice(count) });
    }
  }
  return all;
}

/**
 * @param {string} root
 * @param {string} name
 */
function* folders(root, name) {
  yield root;
  if (name.startsWith('/')) yield '/';
  else yield* Module.createRequire(`${root}/`).resolve.paths('a-package') ?? [];
}

module.exports = { locate };

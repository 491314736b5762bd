// The function's own source text, which names what its requests will use.
'use strict';

const fs = require('node:fs');
const path = require('node:path');

const MAX_BYTES = 512 * 1024;
const MAX_FOLDERS = 200;

/** @typedef {{file: string, text: string}} Source */

/**
 * The scripts of the package and its layers that npm did not install, nearest first.
 * @returns {Source[]}
 */
function own() {
  const folders = [process.env.LAMBDA_TASK_ROOT ?? '', '/opt/nodejs'];
  const sources = [];
  let left = MAX_BYTES;
  for (const folder of folders) {
    for (const entry of list(folder)) {
      const file = path.join(folder, entry.name);
      if (entry.isFile() && /\.[cm]?js$/.test(file) && left > 0) {
        sources.push({ file, text: read(file, left) });
        left -= sources[sources.length - 1].text.length;
      } else if (entry.isDirectory() && entry.name !== 'node_modules') {
        if (folders.length < MAX_FOLDERS) folders.push(file);
      }
    }
  }
  return sources;
}

/** @param {string} folder */
function list(folder) {
  try {
    return fs.readdirSync(folder, { withFileTypes: true });
  } catch {
    return [];
  }
}

/**
 * @param {string} file
 * @param {number} most
 */
function read(file, most) {
  let descriptor;
  try {
    descriptor = fs.openSync(file, 'r');
    const bytes = Buffer.allocUnsafeSlow(Math.min(fs.fstatSync(descriptor).size, most));
    return bytes.toString('utf8', 0, fs.readSync(descriptor, bytes));
  } catch {
    return '';
  } finally {
    if (descriptor !== undefined) fs.closeSync(descriptor);
  }
}

/**
 * The modules that the sources import, in init or later, each with the first file that does.
 * @param {Source[]} sources
 */
function imports(sources) {
  /** @type {Map<string, string>} */
  const found = new Map();
  for (const { file, text } of sources) {
    for (const [, name] of text.matchAll(
      /\b(?:from\s*|(?:import|require)\()["']([@\w:/-]+)["']/g,
    )) {
      if (!found.has(name)) found.set(name, file);
    }
  }
  return found;
}

/**
 * The possible SDK command names in the sources. Both `getItem(` and `GetItemCommand` give
 * `GetItemCommand`.
 * @param {Source[]} sources
 */
function commands(sources) {
  const calls = sources.flatMap(({ text }) => [
    ...text.matchAll(/\b([A-Z]\w+)Command\b|\.(\w+)\(/g),
  ]);
  const names = calls.map(([, command, method]) => command ?? method);
  return [...new Set(names.map((name) => `${name[0].toUpperCase()}${name.slice(1)}Command`))];
}

module.exports = { commands, imports, own };

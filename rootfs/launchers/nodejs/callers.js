// Finds which of the function's files and packages are on the call stack.
'use strict';

const { fileURLToPath } = require('node:url');

/** @typedef {{file: string, line: number, name: string}} Caller */

/**
 * The stack, innermost first, without Node.js's own frames and the launcher's.
 * @returns {Caller[]}
 */
function callers() {
  const { prepareStackTrace, stackTraceLimit } = Error;
  /** @type {{stack: NodeJS.CallSite[]}} */
  const holder = { stack: [] };
  Object.assign(Error, { prepareStackTrace: keepSites, stackTraceLimit: 64 });
  Error.captureStackTrace(holder);
  const sites = holder.stack;
  Object.assign(Error, { prepareStackTrace, stackTraceLimit });
  return (Array.isArray(sites) ? sites : []).flatMap((site) => {
    const name = site.getFileName() ?? '';
    const file = name.startsWith('file:') ? fileURLToPath(name) : name;
    const isUsers = file && !file.startsWith('node:') && !file.startsWith(__dirname);
    const line = site.getLineNumber() ?? 0;
    return isUsers ? [{ file, line, name: site.getFunctionName() ?? '' }] : [];
  });
}

/** @type {(error: Error, sites: NodeJS.CallSite[]) => NodeJS.CallSite[]} */
const keepSites = (_, sites) => sites;

/**
 * The name of a file's package or, for the function's own file, its path within the function.
 * @param {string} file
 */
function nameOf(file) {
  const [, packageName] = /.*\/node_modules\/((?:@[^/]+\/)?[^/]+)/.exec(file) ?? [];
  return packageName ?? withinFunction(file);
}

/** @param {string} file */
function withinFunction(file) {
  const root = `${process.env.LAMBDA_TASK_ROOT}/`;
  return file.startsWith(root) ? file.slice(root.length) : file;
}

/**
 * The file and line to show the owner: their own code, if that is on the stack.
 * @param {Caller[]} stack
 */
function placeOf(stack) {
  const caller = stack.find(({ file }) => !file.includes('/node_modules/')) ?? stack[0];
  return caller && `${withinFunction(caller.file)}:${caller.line}`;
}

module.exports = { callers, nameOf, placeOf };

// Puts NODE_PATH after a package's own modules and before the image's, as on Lambda.
//
// The image's links already do that for /opt/nodejs/node_modules, so this module is loaded only
// when another folder exists. Without it, `require` would search that folder last, and `import`
// never.
'use strict';

const fs = require('node:fs');
const Module = /** @type {any} */ (require('node:module'));
const path = require('node:path');
const { fileURLToPath, pathToFileURL } = require('node:url');

const IMAGE_LINKS = ['/var/node_modules', '/node_modules'];

const listed = (process.env.NODE_PATH ?? '').split(':').filter(Boolean);
// `require` already searches these folders, after all others.
const LAST = ['/var/runtime', '/var/task'];
const resolved = listed.map((folder) => path.resolve(folder));
const folders = resolved.filter((folder) => !LAST.includes(folder) && fs.existsSync(folder));
// `import` can be redirected only to a folder that is named node_modules.
const importable = folders.filter((folder) => path.basename(folder) === 'node_modules');
/** @type {(from: string) => string[]} */
const usualPaths = Module._nodeModulePaths;

/** @param {string} from */
function searchPaths(from) {
  const own = usualPaths(from).filter((folder) => !IMAGE_LINKS.includes(folder));
  return [...own, ...folders, ...IMAGE_LINKS];
}

function install() {
  Module._nodeModulePaths = searchPaths;
  if (importable.length === 0) return;
  if (Module.registerHooks) Module.registerHooks({ resolve });
  // Before Node.js 22, hooks run in a thread, which loads this file again.
  else Module.register(pathToFileURL(__filename));
}

/**
 * The resolve hook for `import`. It resolves a package as if imported from beside the first folder
 * that has it.
 * @param {string} specifier
 * @param {{parentURL?: string}} context
 * @param {(specifier: string, context: object) => unknown} next
 */
function resolve(specifier, context, next) {
  const [name] = /^(?:@[^/]+\/)?[^./#][^/:]*(?=\/|$)/.exec(specifier) ?? [];
  if (!name || !context.parentURL?.startsWith('file:')) return next(specifier, context);
  const paths = searchPaths(path.dirname(fileURLToPath(context.parentURL)));
  const winner = paths.find((folder) => fs.existsSync(path.join(folder, name)));
  if (!winner || !importable.includes(winner)) return next(specifier, context);
  return next(specifier, { ...context, parentURL: pathToFileURL(winner).href });
}

module.exports = { install, resolve };

// Errors, as Lambda reports them.
'use strict';

const { isNativeError } = require('node:util').types;

/** From Node.js 24, AWS has a new client, whose conventions differ a little. */
const IS_NEW_CLIENT = Number.parseInt(process.versions.node, 10) >= 24;

/** A failure that Lambda reports with a `Runtime.` error type. */
class LauncherError extends Error {
  /**
   * @param {string} name
   * @param {string} message
   * @param {unknown} [cause] Its stack is the one that helps.
   */
  constructor(name, message, cause) {
    super(message);
    this.name = `Runtime.${name}`;
    this.stack = isNativeError(cause) ? cause.stack : `${this.name}: ${message}`;
  }
}

/**
 * Lambda's error JSON for anything that can be thrown.
 * @param {any} error
 * @returns {string}
 */
function describe(error) {
  try {
    const isText = (/** @type {string} */ key) => typeof error?.[key] === 'string' && error[key];
    const looksLikeOne = !IS_NEW_CLIENT && ['name', 'message', 'stack'].every(isText);
    if (isNativeError(error) || error instanceof Error || looksLikeOne) {
      const trace = String(error.stack ?? '').split('\n');
      return JSON.stringify({ errorType: error.name, errorMessage: error.message, trace });
    }
    return JSON.stringify({ errorType: typeof error, errorMessage: String(error), trace: [] });
  } catch {
    return JSON.stringify({ errorType: 'handled', errorMessage: 'the error cannot be printed' });
  }
}

module.exports = { describe, IS_NEW_CLIENT, LauncherError };

// Errors, as Lambda reports them.
'use strict';

const { isNativeError } = require('node:util').types;

/** A failure that Lambda reports under a name of its own. */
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
 * @param {unknown} error
 * @returns {string}
 */
function describe(error) {
  try {
    if (isNativeError(error) || error instanceof Error) {
      const trace = String(error.stack ?? '').split('\n');
      return JSON.stringify({ errorType: error.name, errorMessage: error.message, trace });
    }
    return JSON.stringify({ errorType: typeof error, errorMessage: String(error), trace: [] });
  } catch {
    return JSON.stringify({ errorType: 'Error', errorMessage: 'the error cannot be printed' });
  }
}

module.exports = { describe, LauncherError };

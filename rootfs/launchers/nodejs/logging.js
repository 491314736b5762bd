// Gives the console Lambda's two formats, and its levels.
'use strict';

const { format } = require('node:util');

/** From the least to the most severe. Each has a method of the console. */
const LEVELS = ['TRACE', 'DEBUG', 'INFO', 'WARN', 'ERROR', 'FATAL'];
const IS_JSON = process.env.AWS_LAMBDA_LOG_FORMAT?.toUpperCase() === 'JSON';
/** Logging libraries look for the request id under this symbol. */
const REQUEST_ID = Symbol.for('aws.lambda.runtime.requestId');

/** @type {{id?: string, tenantId?: string}} */
const request = { id: undefined, tenantId: undefined };

function install() {
  // Output must be written before the response, or a rewind would discard it.
  for (const stream of [process.stdout, process.stderr]) {
    /** @type {any} */ (stream)._handle?.setBlocking(true);
  }
  Object.defineProperty(globalThis, REQUEST_ID, {
    get: () => request.id,
    set(id) {
      request.id = id;
    },
    configurable: true,
  });
  const least = LEVELS.indexOf(process.env.AWS_LAMBDA_LOG_LEVEL?.toUpperCase() ?? '');
  const line = IS_JSON ? jsonLine : textLine;
  for (const [rank, level] of LEVELS.entries()) {
    const log = (/** @type {unknown[]} */ ...values) => {
      if (rank >= least) process.stdout.write(`${line(new Date().toISOString(), level, values)}\n`);
    };
    Object.assign(console, { [level.toLowerCase()]: log });
  }
  console.log = console.info;
}

/** @type {(timestamp: string, level: string, values: unknown[]) => string} */
const textLine = (timestamp, level, values) =>
  `${timestamp}\t${request.id}\t${level}\t${format(...values)}`;

/**
 * Formats a JSON log line. A single value keeps its structure. Several values become text, and the
 * first error among them is described in separate fields.
 * @param {string} timestamp
 * @param {string} level
 * @param {unknown[]} values
 */
function jsonLine(timestamp, level, values) {
  const head = { timestamp, level, requestId: request.id, tenantId: request.tenantId };
  if (values.length > 1) {
    const error = values.find((value) => value instanceof Error);
    const details = error instanceof Error && errorFields(error);
    return JSON.stringify({ ...head, message: format(...values), ...details });
  }
  try {
    return JSON.stringify({ ...head, message: values[0] }, (_, value) =>
      value instanceof Error ? { ...errorFields(value), ...value } : value,
    );
  } catch {
    return JSON.stringify({ ...head, message: format(values[0]) });
  }
}

/** @param {Error} error */
function errorFields({ constructor, message, stack }) {
  return {
    errorType: constructor.name,
    errorMessage: message,
    stackTrace: stack?.split('\n') ?? [],
  };
}

/**
 * Logs the error that failed a request or the process.
 * @param {string} heading
 * @param {unknown} thrown
 */
function logError(heading, thrown) {
  try {
    const error = thrown instanceof Error ? thrown : new Error(String(thrown));
    if (IS_JSON) return console.error(error);
    const fields = {
      errorType: error.name,
      errorMessage: error.message,
      .../** @type {{}} */ (error),
    };
    console.error(heading, `\t${JSON.stringify({ ...fields, stack: error.stack?.split('\n') })}`);
  } catch {
    console.error(heading, thrown);
  }
}

/**
 * @param {string} id
 * @param {string | undefined} tenantId
 */
function setRequest(id, tenantId) {
  request.id = id;
  request.tenantId = tenantId;
}

module.exports = { install, logError, setRequest };

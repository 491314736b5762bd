// Lists the random draws during init whose values are known never to be visible to a request.
//
// These lists only allow more of init to be shared. An unlisted draw is never shared.
'use strict';

const GRND_INSECURE = 4;

/** Path prefixes under node_modules, each with a note on what its code draws. */
const HARMLESS_FILES = [
  // The id of one call, and the jitter of its retries.
  '@aws-sdk/',
  '@smithy/',
  // Span ids, which come from each request's header, and the id of a sampler that Lambda turns off.
  'aws-xray-sdk-core/',
  // Names that only need to differ from the others in the same process.
  'core-js/internals/uid.js',
  'core-js-pure/internals/uid.js',
  // The multipart boundary of one message.
  'form-data/',
];

/** Name prefixes of the interpreter's own libraries, which draw hash seeds and DNS query ids. */
const OWN_LIBRARIES = ['-', 'libcares.', 'libnode.'];

/**
 * Name prefixes of packages whose timers, if they only make read requests, just refresh a cache.
 */
const POLLERS = ['@launchdarkly/', '@splitsoftware/', 'configcat', 'flagsmith', 'unleash-client/'];

/** @param {import('./callers.js').Caller[]} stack */
function isPollers(stack) {
  return stack.some(({ file }) => POLLERS.some((it) => file.includes(`/node_modules/${it}`)));
}

/** BSON's object ids end in a counter, which starts at a random number. */
const BSON = '/node_modules/bson/lib/bson.cjs';

/** @param {import('./callers.js').Caller[]} stack The call stack of a draw. */
function isHarmlessDraw(stack) {
  const file = stack[0]?.file ?? '';
  if (file.endsWith(BSON)) {
    const own = stack.filter((it) => it.file === file);
    return own.every(({ name }) => /^(resetState|<static_initializer>|)$/.test(name));
  }
  const [, inPackage] = /.*\/node_modules\/(.*)/.exec(file) ?? [];
  // bignumber.js calls `Math.random` only to test how many bits it gives.
  if (inPackage?.startsWith('bignumber.js/')) return stack[1]?.name === 'clone';
  return HARMLESS_FILES.some((start) => inPackage?.startsWith(start));
}

/** @type {{index: number}[]} */
const counters = [];

/**
 * Registers a module's random counter for renewal. Call it once a CommonJS module is loaded.
 * @param {string} file
 * @param {any} exports
 * @returns {boolean} False if the module has a random counter that cannot be renewed.
 */
function adopt(file, exports) {
  if (!file.endsWith(BSON)) return true;
  return typeof exports.ObjectId?.index === 'number' && counters.push(exports.ObjectId) > 0;
}

/**
 * Gives new random values to the counters that `adopt` registered.
 * @param {() => number} draw Gives 32 bits.
 */
function renew(draw) {
  for (const owner of counters) owner.index = draw() >>> 8;
}

/**
 * @param {string} library A file's name, or "-" for the interpreter.
 * @param {number} length
 * @param {number} flags
 */
function isHarmlessNativeDraw(library, length, flags) {
  // A probe for the system call, or the hash seed of Rust's maps.
  if (length === 0 || (length === 16 && flags === GRND_INSECURE)) return true;
  return OWN_LIBRARIES.some((start) => library.startsWith(start));
}

module.exports = { adopt, isHarmlessDraw, isHarmlessNativeDraw, isPollers, renew };

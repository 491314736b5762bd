// Draws that are known to seed nothing that a request can show.
//
// These lists only let more of init be shared. A draw that is on none is never shared.
'use strict';

const GRND_INSECURE = 4;

/** The starts of paths under node_modules. */
const HARMLESS_FILES = [
  // The id of one call, and the jitter of its retries.
  '@aws-sdk/',
  '@smithy/',
  // The ids of spans, which come from each request's header, and of a sampler that Lambda turns off.
  'aws-xray-sdk-core/',
  // Names that only need to differ from the others in the same process.
  'core-js/internals/uid.js',
  'core-js-pure/internals/uid.js',
  // The boundary of one message.
  'form-data/',
];

/** The starts of the names of the interpreter's own libraries. They draw hash seeds and DNS ids. */
const OWN_LIBRARIES = ['-', 'libcares.', 'libnode.'];

/** The starts of the packages whose timers, if they only read, just refresh a cache. */
const POLLERS = ['@launchdarkly/', '@splitsoftware/', 'configcat', 'flagsmith', 'unleash-client/'];

/** @param {import('./callers.js').Caller[]} stack */
function isPollers(stack) {
  return stack.some(({ file }) => POLLERS.some((it) => file.includes(`/node_modules/${it}`)));
}

/** Its ids end in a counter, which starts at a random number. */
const BSON = '/node_modules/bson/lib/bson.cjs';

/** @param {import('./callers.js').Caller[]} stack That of a draw. */
function isHarmlessDraw(stack) {
  const file = stack[0]?.file ?? '';
  if (file.endsWith(BSON)) {
    const own = stack.filter((it) => it.file === file);
    return own.every(({ name }) => /^(resetState|<static_initializer>|)$/.test(name));
  }
  const [, inPackage] = /.*\/node_modules\/(.*)/.exec(file) ?? [];
  // It tries out how many bits `Math.random` gives.
  if (inPackage?.startsWith('bignumber.js/')) return stack[1]?.name === 'clone';
  return HARMLESS_FILES.some((start) => inPackage?.startsWith(start));
}

/** @type {{index: number}[]} */
const counters = [];

/**
 * Call it once a CommonJS module is loaded.
 * @param {string} file
 * @param {any} exports
 * @returns {boolean} False if it holds a draw that was let pass, and cannot be renewed.
 */
function adopt(file, exports) {
  if (!file.endsWith(BSON)) return true;
  return typeof exports.ObjectId?.index === 'number' && counters.push(exports.ObjectId) > 0;
}

/**
 * Draws again what was let pass on that condition.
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

// Keeps generators from repeating themselves after a rewind, or in a clone.
'use strict';

const crypto = require('node:crypto');
const vm = require('node:vm');

const known = require('./known.js');
const { library } = require('./native.js');
const watch = require('./watch.js');

/** Every function of `crypto` whose result is random, and may be kept. */
const DRAWING = [
  'createDiffieHellman',
  'generateKey',
  'generateKeyPair',
  'generateKeyPairSync',
  'generateKeySync',
  'generatePrime',
  'generatePrimeSync',
  'prng',
  'pseudoRandomBytes',
  'randomBytes',
  'randomFill',
  'randomFillSync',
  'randomUUID',
  'randomUUIDv7',
  'rng',
];

// With the native library loaded, this takes every byte from the kernel.
const { randomFillSync } = crypto;
const state = new Int32Array(4);
let isSeeded = false;

/** @param {boolean} isWatched Whether init's draws are to be noted. */
function install(isWatched) {
  // V8's generator cannot be reseeded.
  Math.random = random;
  replaceInNewContexts();
  // These functions cache random bytes, and a rewind would restore the cache.
  const cachedUuid = crypto.randomUUID;
  const randomUUID = () => cachedUuid({ disableEntropyCache: true });
  crypto.randomUUID = randomUUID;
  Object.getPrototypeOf(crypto.webcrypto).randomUUID = randomUUID;
  const recent = /** @type {{randomUUIDv7?: typeof cachedUuid}} */ (crypto);
  const cachedV7 = recent.randomUUIDv7;
  if (cachedV7) recent.randomUUIDv7 = () => cachedV7({ disableEntropyCache: true });
  crypto.randomInt = uncached(crypto.randomInt);
  if (!isWatched) return;
  for (const name of DRAWING) spyOn(crypto, name);
  for (const { prototype } of [crypto.DiffieHellman, crypto.DiffieHellmanGroup, crypto.ECDH]) {
    spyOn(prototype, 'generateKeys');
  }
  // `crypto.getRandomValues` calls the method of the same name on `webcrypto`.
  spyOn(Object.getPrototypeOf(crypto.webcrypto), 'getRandomValues');
  spyOn(Object.getPrototypeOf(crypto.webcrypto), 'randomUUID');
  spyOn(Object.getPrototypeOf(crypto.webcrypto.subtle), 'generateKey');
}

/**
 * @param {any} owner
 * @param {string} name
 */
function spyOn(owner, name) {
  const real = owner[name];
  if (!real) return;
  /** @this {unknown} */
  function spy(/** @type {unknown[]} */ ...values) {
    watch.noteDraw('drew random bytes');
    return Reflect.apply(real, this, values);
  }
  // Copy the properties too, including the symbol that `promisify` looks for.
  Object.defineProperties(spy, Object.getOwnPropertyDescriptors(real));
  Object.defineProperty(owner, name, { value: spy, writable: true, configurable: true });
}

/** Replaces `Math.random` in each new `vm` context, as a rewind would restore V8's seed there. */
function replaceInNewContexts() {
  const { createContext, isContext, runInContext, runInNewContext, Script } = vm;
  const install =
    '(draw) => { if (Math?.random) Math.random = function random() { return draw(); }; }';
  /** @type {(object?: any, options?: any) => vm.Context} */
  const create = (object, options) => {
    const isNew = typeof object !== 'object' || object === null || !isContext(object);
    const context = createContext(object, options);
    if (isNew) runInContext(install, context)(random);
    return context;
  };
  /** @type {(options: any) => vm.CreateContextOptions} */
  const contextOptions = (options) => ({
    name: options?.contextName,
    origin: options?.contextOrigin,
    codeGeneration: options?.contextCodeGeneration,
    microtaskMode: options?.microtaskMode,
  });
  const runScript = Script.prototype.runInNewContext;
  /** @type {typeof runScript} */
  Script.prototype.runInNewContext = function (object, options) {
    return runScript.call(this, create(object, contextOptions(options)), options);
  };
  vm.runInNewContext = (code, object, options) =>
    runInNewContext(code, create(object, contextOptions(options)), options);
  vm.createContext = create;
}

/** The seed is drawn at first use, so that a request that needs none pays nothing. */
function reseed() {
  isSeeded = false;
  library.reseed();
  known.renew(unwatchedWord);
}

const unwatchedWord = () => randomFillSync(new Uint32Array(1))[0];

function random() {
  if (!isSeeded) {
    watch.noteDraw('drew a random number');
    randomFillSync(state);
    // While init is watched, stay unseeded so that every draw is noted.
    isSeeded = !watch.isWatching();
  }
  return ((next() >>> 5) * 2 ** 26 + (next() >>> 6)) / 2 ** 53;
}

/** 32 bits of Blackman and Vigna's xoshiro128**. */
function next() {
  const result = Math.imul(rotate(Math.imul(state[1], 5), 7), 9);
  const shifted = state[1] << 9;
  state[2] ^= state[0];
  state[3] ^= state[1];
  state[1] ^= state[2];
  state[0] ^= state[3];
  state[2] ^= shifted;
  state[3] = rotate(state[3], 11);
  return result;
}

/**
 * @param {number} word
 * @param {number} bits
 */
function rotate(word, bits) {
  return (word << bits) | (word >>> (32 - bits));
}

/**
 * Makes a version of `randomInt` that does not cache random bytes.
 * @param {(...values: any[]) => any} cached
 * @returns {(...values: any[]) => any}
 */
function uncached(cached) {
  const bytes = Buffer.alloc(6);
  return function randomInt(...values) {
    const callback = typeof values.at(-1) === 'function' ? values.pop() : undefined;
    const [min, max] = values[1] === undefined ? [0, values[0]] : values;
    const range = max - min;
    const isValid = [min, max].every(Number.isSafeInteger) && range > 0 && range < 2 ** 48;
    // Let the original throw its usual error.
    if (!isValid || values[2] !== undefined) return cached(...values);
    // Draws above the last whole multiple of the range would favour low numbers.
    const limit = 2 ** 48 - (2 ** 48 % range);
    watch.noteDraw('drew a random number');
    let drawn;
    do drawn = randomFillSync(bytes).readUIntBE(0, 6);
    while (drawn >= limit);
    const result = min + (drawn % range);
    return callback ? process.nextTick(callback, undefined, result) : result;
  };
}

module.exports = { install, reseed };

// Keeps generators from repeating themselves after a rewind, or in a clone.
'use strict';

const crypto = require('node:crypto');

const state = new Int32Array(4);
let isSeeded = false;

function install() {
  // Built from native/kernel_random.c.
  require(`${__dirname}/kernel_random.node`);
  // V8's generator cannot be reseeded.
  Math.random = random;
  // These draw ahead into a cache, which a rewind would bring back.
  const cachedUuid = crypto.randomUUID;
  const randomUUID = () => cachedUuid({ disableEntropyCache: true });
  crypto.randomUUID = randomUUID;
  Object.getPrototypeOf(crypto.webcrypto).randomUUID = randomUUID;
  const recent = /** @type {{randomUUIDv7?: typeof cachedUuid}} */ (crypto);
  const cachedV7 = recent.randomUUIDv7;
  if (cachedV7) recent.randomUUIDv7 = () => cachedV7({ disableEntropyCache: true });
  crypto.randomInt = uncached(crypto.randomInt);
}

/** The seed is drawn at first use, so that a request that needs none pays nothing. */
function reseed() {
  isSeeded = false;
}

function random() {
  if (!isSeeded) {
    crypto.randomFillSync(state);
    isSeeded = true;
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
 * `randomInt` without its cache.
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
    // It throws the usual error.
    if (!isValid || values[2] !== undefined) return cached(...values);
    // Draws above the last whole multiple of the range would favour low numbers.
    const limit = 2 ** 48 - (2 ** 48 % range);
    let drawn;
    do drawn = crypto.randomFillSync(bytes).readUIntBE(0, 6);
    while (drawn >= limit);
    const result = min + (drawn % range);
    return callback ? process.nextTick(callback, undefined, result) : result;
  };
}

module.exports = { install, reseed };

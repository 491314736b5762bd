// The native library, which rootfs/native/watch.h describes.
'use strict';

const path = require('node:path');

/**
 * @typedef {object} Library
 * @property {(mode: number) => void} setMode
 * @property {() => void} reseed
 * @property {(descriptor: number) => void} openStatus
 * @property {() => string} takeNotes
 * @property {() => number} unseenDraws
 * @property {() => number} holdsKeys
 * @property {() => void} trimHeap Gives the kernel the free pages of libc's heap.
 */

const PATH = path.join(path.dirname(__dirname), 'fcfaas_native.so');
const addon = { exports: /** @type {Library} */ ({}) };
/** @type {any} */ (process).dlopen(addon, PATH);

module.exports = { library: addon.exports, PATH, NOTING: 0, EXPOSING: 1, OFF: 2 };

// Tells whether a tracer would see a rehearsed call, and so report it.
//
// A wrapper cannot be taken off for the time, as modules keep the functions that they import.
// So a layer that has one is not rehearsed.
'use strict';

const { channel } = require('node:diagnostics_channel');
const Module = require('node:module');

const SDK_FILE = /\/node_modules\/@(aws|aws-sdk|smithy)\//;
const NETWORK_MODULES = ['dns', 'http', 'https', 'net', 'tls'];
const NETWORK_ENTRIES = ['dns', 'http', 'net', 'resource'];
const CHANNELS = [
  ...['created', 'start', 'error'].map((step) => `http.client.request.${step}`),
  'http.client.response.finish',
  'net.client.socket',
  'net.server.socket',
  ...['beforeConnect', 'connected', 'sendHeaders'].map((step) => `undici:client:${step}`),
  ...['create', 'bodySent', 'headers', 'trailers'].map((step) => `undici:request:${step}`),
];

/** The functions of some objects and of their classes, as they were before any patch. */
class Originals {
  /** @type {Map<object, Map<string, unknown>>} */
  #owners = new Map();

  /** @param {object} owner */
  add(owner, withClasses = true) {
    if (this.#owners.has(owner)) return;
    const functions = functionsOf(owner);
    this.#owners.set(owner, functions);
    for (const { prototype } of withClasses ? functions.values() : []) {
      if (prototype) this.add(prototype, false);
    }
  }

  areIntact() {
    return [...this.#owners].every(([owner, originals]) =>
      [...functionsOf(owner)].every(([name, present]) => originals.get(name) === present),
    );
  }
}

/**
 * A property's value or its getter, which is not called.
 * @param {object} owner
 * @param {string} name
 * @returns {unknown}
 */
function heldBy(owner, name) {
  const property = Object.getOwnPropertyDescriptor(owner, name);
  return property?.get ?? property?.value;
}

/** @param {object} owner */
function functionsOf(owner) {
  /** @type {Map<string, Function>} */
  const functions = new Map();
  for (const name of Object.getOwnPropertyNames(owner)) {
    const value = heldBy(owner, name);
    if (typeof value === 'function') functions.set(name, value);
  }
  return functions;
}

const [loader, network, sdk] = [new Originals(), new Originals(), new Originals()];
let hasLoaderHooks = /--(experimental-)?loader\b/.test(process.env.NODE_OPTIONS ?? '');
let hasPerformanceObserver = false;
/** @type {number[]} The launcher has some of its own. */
let ownSubscribers = [];
/** @type {unknown[]} */
let ownGlobals = [];
let isInstalled = false;

const subscribers = () =>
  CHANNELS.map((name) => /** @type {any} */ (channel(name))._subscribers?.length ?? 0);

function globals() {
  const agents = [require('node:http').globalAgent, require('node:https').globalAgent];
  return [heldBy(globalThis, 'fetch'), ...agents];
}

/**
 * @param {any} owner
 * @param {string} name
 * @param {(first: any) => void} look
 */
function spyOn(owner, name, look) {
  const real = owner[name];
  if (!real) return;
  owner[name] = function (/** @type {unknown[]} */ ...values) {
    look(values[0]);
    return Reflect.apply(real, this, values);
  };
}

/** Call it after the launcher's own patches, and before any code of the function's. */
function install() {
  isInstalled = true;
  for (const name of ['register', 'registerHooks']) {
    spyOn(Module, name, () => (hasLoaderHooks = true));
  }
  spyOn(require('node:perf_hooks').PerformanceObserver.prototype, 'observe', (options) => {
    const types = options?.entryTypes ?? [options?.type];
    hasPerformanceObserver ||= NETWORK_ENTRIES.some((it) => types.includes?.(it));
  });
  loader.add(Module);
  loader.add(/** @type {any} */ (Module)._extensions);
  for (const name of NETWORK_MODULES) network.add(require(`node:${name}`));
  [ownSubscribers, ownGlobals] = [subscribers(), globals()];
}

/**
 * Call it once a CommonJS module is loaded, and before its importer has it.
 * @param {string} file
 * @param {any} exports
 */
function noteModule(file, exports) {
  if (isInstalled && SDK_FILE.test(file) && exports) sdk.add(exports);
}

/** Agents hook the loader, and may then wrap anything. */
const canSeeAnything = () => !isInstalled || hasLoaderHooks || !loader.areIntact();
const canSeeSdk = () => canSeeAnything() || !sdk.areIntact();

function canSeeNetwork() {
  const isSame = (/** @type {unknown[]} */ one, /** @type {unknown[]} */ other) =>
    one.every((it, index) => it === other[index]);
  const isIntact = isSame(subscribers(), ownSubscribers) && isSame(globals(), ownGlobals);
  return canSeeAnything() || hasPerformanceObserver || !isIntact || !network.areIntact();
}

module.exports = { canSeeNetwork, canSeeSdk, install, noteModule };

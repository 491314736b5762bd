// Tells whether a tracer would see a rehearsed call, and so report it.
//
// A tracer's wrappers can be removed from Node.js's own modules during the rehearsal, but a package
// may have kept a wrapper that it imported. Such a package is not rehearsed, and nor is a wrapped
// one.
'use strict';

const { channel } = require('node:diagnostics_channel');
const Module = require('node:module');

const SDK_FILE = /\/node_modules\/@(aws|aws-sdk|smithy)\//;
const NETWORK_MODULES = ['dns', 'http', 'https', 'net', 'tls'];
const NETWORK_ENTRIES = ['dns', 'http', 'net', 'resource'];
const HTTP_CHANNELS = [
  ...['created', 'start', 'error'].map((step) => `http.client.request.${step}`),
  'http.client.response.finish',
  'net.client.socket',
  'net.server.socket',
];
const FETCH_CHANNELS = [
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

  #changes() {
    return [...this.#owners].flatMap(([owner, originals]) =>
      [...functionsOf(owner)]
        .filter(([name, present]) => originals.get(name) !== present)
        .map(([name]) => ({ owner, name, original: originals.get(name) })),
    );
  }

  /** Records the current functions as the originals. */
  accept() {
    for (const owner of this.#owners.keys()) this.#owners.set(owner, functionsOf(owner));
  }

  areIntact() {
    return this.#changes().length === 0;
  }

  /**
   * Restores the originals, and returns a function that undoes this. Returns undefined if it
   * cannot.
   */
  reinstate() {
    // A new function that hides an inherited one is a wrapper too.
    const replaced = this.#changes().filter(
      ({ owner, name, original }) => original || name in Object(Object.getPrototypeOf(owner)),
    );
    const wrappers = replaced.map(({ owner, name }) =>
      Object.getOwnPropertyDescriptor(owner, name),
    );
    if (!wrappers.every((it) => it?.writable && it.configurable)) return undefined;
    for (const { owner, name, original } of replaced) {
      if (original) Reflect.set(owner, name, original);
      else Reflect.deleteProperty(owner, name);
    }
    return () =>
      replaced.forEach(({ owner, name }, at) =>
        Reflect.defineProperty(owner, name, { ...wrappers[at] }),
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
/** @type {Map<string, number>} The launcher's own subscribers to each channel. */
const ownSubscribers = new Map();
/** @type {unknown} */
let ownFetch;
let mayHoldWrappers = false;
let isInstalled = false;

/** @param {string} name */
const subscribers = (name) => /** @type {any} */ (channel(name))._subscribers?.length ?? 0;
/** @param {string[]} names */
const areHeard = (names) => names.some((it) => subscribers(it) !== ownSubscribers.get(it));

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
  for (const name of [...HTTP_CHANNELS, ...FETCH_CHANNELS]) {
    ownSubscribers.set(name, subscribers(name));
  }
  ownFetch = heldBy(globalThis, 'fetch');
}

/**
 * Records an SDK module's original functions. Call it once the module is loaded, before its
 * importer gets it.
 * @param {string} file
 * @param {any} exports
 */
function noteModule(file, exports) {
  if (!isInstalled || !SDK_FILE.test(file)) return;
  if (exports) sdk.add(exports);
  mayHoldWrappers ||= file.includes('http-handler') && !network.areIntact();
}

/** @param {() => void} change A patch of the launcher's, which is not to be taken for an agent's. */
function makeOwnChange(change) {
  const [hadLoaderHooks, intact] = [
    hasLoaderHooks,
    [loader, network].filter((it) => it.areIntact()),
  ];
  change();
  hasLoaderHooks = hadLoaderHooks;
  for (const it of intact) it.accept();
}

/** Monitoring agents hook the module loader, and may then wrap anything. */
const isLoaderHooked = () => hasLoaderHooks || !loader.areIntact();

/** Says which clients can be rehearsed unobserved, once the network modules are unwrapped. */
function survey() {
  const http = !hasPerformanceObserver && !areHeard(HTTP_CHANNELS);
  const isFetchPlain = !areHeard(FETCH_CHANNELS) && heldBy(globalThis, 'fetch') === ownFetch;
  return {
    http,
    fetch: http && isFetchPlain && network.areIntact(),
    sdk: sdk.areIntact(),
    sdkOverHttp: http && !mayHoldWrappers,
  };
}

const unwrapNetwork = () => network.reinstate();

module.exports = { install, isLoaderHooked, makeOwnChange, noteModule, survey, unwrapNetwork };

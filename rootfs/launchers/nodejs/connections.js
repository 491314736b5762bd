// Follows the function's outbound connections.
'use strict';

const { channel } = require('node:diagnostics_channel');
const dns = require('node:dns');
const net = require('node:net');

const preconnect = require('./preconnect.js');
const watch = require('./watch.js');

/** Stop waiting for a reply after this long. Some peers, such as log collectors, never reply. */
const REPLY_MS = 250;
const { now } = Date;

/**
 * Node.js has no public way to ask what a socket is doing, so this reads its private fields.
 * @typedef {any} Socket
 */

/** @type {Map<Socket, {read: number, at: number}>} Bytes read and time at its last write. */
const open = new Map();
/** @type {Socket} */
const prototype = net.Socket.prototype;
const { connect, _writeGeneric: write } = prototype;

/** @type {Set<unknown>} The calls of `fetch` that await a response. Their sockets do not show it. */
const fetches = new Set();
/** Keep references, as Node.js 18 would garbage-collect a channel that nothing holds. */
const channels = ['create', 'headers', 'error'].map((step) => channel(`undici:request:${step}`));

/** @type {(() => void)[]} The look-ups that init's connections wait for. */
const heldBack = [];
/** @type {Set<number>} The ports of a rehearsal's stub server, while it listens. */
const rehearsedPorts = new Set();

function install() {
  const [created, ...ended] = channels;
  created.subscribe((/** @type {any} */ { request }) => request.upgrade || fetches.add(request));
  for (const it of ended) it.subscribe((/** @type {any} */ { request }) => fetches.delete(request));
  prototype.connect = function (/** @type {any[]} */ ...values) {
    // `net.connect` passes its arguments as one list.
    const [first, second] = values.flat();
    const host = typeof second === 'string' ? second : undefined;
    const options = typeof first === 'object' ? first : { port: first, host };
    const start = () => Reflect.apply(connect, this, values);
    if (`${options?.host}:${options?.port}` === process.env.AWS_LAMBDA_RUNTIME_API) return start();
    const port = Number(options?.port);
    const isByName = port > 0 && !options.path && !options.lookup && !net.isIP(options.host);
    if (!rehearsedPorts.has(port) && !watch.noteConnect(() => this._handle?.fd, isByName)) {
      return holdBack(this, start);
    }
    follow(this, -1);
    return start();
  };
  prototype._writeGeneric = function (/** @type {unknown[]} */ ...values) {
    // TLS may have been started on a socket that was connected already.
    if (open.has(this) || open.has(this._parent)) follow(this, this.bytesRead);
    if (watch.isWatching() && this._httpMessage?.agent) preconnect.follow(this._httpMessage.agent);
    return Reflect.apply(write, this, values);
  };
}

/**
 * Starts a connection but postpones its name lookup. The socket just sees a slow name server.
 * @param {Socket} socket
 * @param {() => unknown} start
 */
function holdBack(socket, start) {
  const { lookup } = dns;
  const postponed = (/** @type {unknown[]} */ ...values) =>
    heldBack.push(() => {
      if (socket.destroyed) return;
      follow(socket, -1);
      Reflect.apply(lookup, dns, values);
    });
  Reflect.set(dns, 'lookup', postponed);
  try {
    return start();
  } finally {
    dns.lookup = lookup;
  }
}

/** Makes the connections that were held back for the checkpoint. */
function release() {
  for (const lookUp of heldBack.splice(0)) lookUp();
}

/**
 * @param {Socket} socket
 * @param {number} read
 */
function follow(socket, read) {
  if (!open.has(socket)) socket.once('close', () => open.delete(socket));
  open.set(socket, { read, at: now() });
}

/**
 * @param {object} owner
 * @param {string} description The description of a symbol that is private to Node.js or to undici.
 */
function hidden(owner, description) {
  const symbol = Object.getOwnPropertySymbols(owner).find((it) => it.description === description);
  return symbol && /** @type {any} */ (owner)[symbol];
}

/** Whether any connection is being opened, has data to send, or is waiting for a reply. */
function areBusy() {
  for (const [socket, { read, at }] of open) {
    if (socket.destroyed) continue;
    const { connecting, secureConnecting, writableLength, _httpMessage: request } = socket;
    if (connecting || secureConnecting || writableLength > 0) return true;
    if (request && !(request.res && (request.res.complete || !request.res.readableFlowing))) {
      return true;
    }
    if (socket.bytesRead === read && now() - at < REPLY_MS) return true;
    const session = hidden(socket, 'boundSession');
    if (session && hidden(session, 'state')?.streams?.size > 0) return true;
  }
  return fetches.size > 0;
}

/** Closes idle HTTP connections, which carry no session. Returns whether there were any. */
function closeIdle() {
  const isIdle = (/** @type {Socket} */ socket) =>
    hidden(socket, 'no ref') ||
    socket
      .listeners('error')
      .some((/** @type {Function} */ it) => it.name === 'freeSocketErrorListener');
  const idle = [...open.keys()].filter((socket) => !socket.destroyed && isIdle(socket));
  for (const socket of idle) {
    preconnect.noteIdle(socket);
    socket.destroy();
  }
  return idle.length > 0;
}

/**
 * Whether a timer is only a socket's time-out.
 * @param {object} timer
 */
function isTimeoutOfOne(timer) {
  return [...open.keys()].some((socket) => hidden(socket, 'timeout') === timer);
}

/**
 * Runs `request` once the event loop has polled the sockets and closed the dead ones.
 * @param {() => void} request
 */
function afterNoticingCuts(request) {
  if (open.size > 0) setImmediate(setImmediate, request);
  else request();
}

module.exports = {
  afterNoticingCuts,
  areBusy,
  closeIdle,
  install,
  isTimeoutOfOne,
  rehearsedPorts,
  release,
};

// Opens the warm-up's keep-alive connections again after a rewind, before the next request.
//
// Under plain reuse a request would find these connections open. Only the warm-up decides which
// they are, so nothing is learnt from a caller's request.
'use strict';

const MAX_CONNECTIONS = 8;

/**
 * An `http.Agent` has no public way to fill its pool, so this uses its private methods.
 * @typedef {{agent: any, options: any}} Origin
 */

/** @type {WeakMap<object, Origin>} How each socket that an agent has pooled was made. */
const origins = new WeakMap();
/** @type {Origin[]} The connections that the last warm-up left idle. */
let latest = [];
/** @type {Origin[]} The connections that the warm-up before the last left idle. */
let earlier = [];

/** Call it before each run of the warm-up. */
function beginWarmup() {
  [earlier, latest] = [latest, []];
}

/**
 * @this {object}
 * @param {object} socket
 * @param {object} options
 */
function noteOrigin(socket, options) {
  origins.set(socket, { agent: this, options });
}

/** @param {any} agent One that is sending a request before the checkpoint. */
function follow(agent) {
  // A proxy's agent makes its sockets in its own way.
  const isPlain =
    agent.createSocket === Reflect.get(require('node:http').Agent.prototype, 'createSocket');
  if (isPlain && !agent.listeners('free').includes(noteOrigin)) agent.on('free', noteOrigin);
}

/** @param {import('node:net').Socket} socket An idle one that is closed for the checkpoint. */
function noteIdle(socket) {
  const origin = origins.get(socket);
  // The function's own server would hold its end open, and so the event loop would never empty.
  const peer = socket.remoteAddress;
  const isOwn = !peer || peer === socket.localAddress || peer.startsWith('127.');
  if (origin && !isOwn) latest.push(origin);
}

/**
 * Whether the agent was in the previous warm-up too. One that the handler makes is new each time.
 * @param {Origin} origin
 */
const isLasting = ({ agent }) => earlier.some((it) => it.agent === agent);

/** Whether the warm-up has shown a connection that requests use. */
const isWanted = () => latest.some(isLasting);

/** Opens the connections. The guest agent undoes an attempt that takes too long. */
async function openAll() {
  await Promise.allSettled(latest.filter(isLasting).slice(0, MAX_CONNECTIONS).map(open));
}

/**
 * @param {Origin} origin
 * @returns {Promise<void>}
 */
function open({ agent, options }) {
  return new Promise((resolve) => {
    const request = { shouldKeepAlive: true, getHeader: () => undefined };
    agent.createSocket(request, options, (/** @type {unknown} */ _, /** @type {any} */ socket) => {
      if (!socket) return resolve();
      // Ignore errors: the request meets the same error if it needs the connection.
      const ignore = () => {};
      socket.on('error', ignore).once('close', resolve);
      socket.once(socket.encrypted ? 'secureConnect' : 'connect', () => {
        socket.off('error', ignore)._httpMessage = request;
        // Data that arrives before any request, such as a 408, means that the server is hanging up.
        socket.once('data', () => socket._httpMessage || socket.destroy()).emit('free');
        resolve();
      });
    });
  });
}

module.exports = { beginWarmup, follow, isWanted, noteIdle, openAll };

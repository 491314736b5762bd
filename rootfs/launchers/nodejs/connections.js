// Lets connection pools learn that the checkpoint cut their connections.
'use strict';

const net = require('node:net');

let hasConnected = false;

/** Call it once the launcher has made its own connection. */
function install() {
  net.Socket.prototype.connect = new Proxy(net.Socket.prototype.connect, {
    apply(connect, self, values) {
      hasConnected = true;
      return Reflect.apply(connect, self, values);
    },
  });
}

/**
 * Runs `request` once the event loop has polled the sockets and closed the dead ones.
 * @param {() => void} request
 */
function afterNoticingCuts(request) {
  if (hasConnected) setImmediate(setImmediate, request);
  else request();
}

module.exports = { afterNoticingCuts, install };

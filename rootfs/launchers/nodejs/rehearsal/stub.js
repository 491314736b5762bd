// An HTTP and an HTTPS server on loopback, which give one answer to everything.
'use strict';

const { once } = require('node:events');
const net = require('node:net');
const tls = require('node:tls');

const { rehearsedPorts } = require('../connections.js');

/** A pre-shared key needs no certificate. This key protects nothing, so it need not be secret. */
const KEY = Buffer.alloc(32);
const TLS = { ciphers: 'TLS_AES_128_GCM_SHA256' };
/** The options of a client's agent. */
const AGENT = {
  ...TLS,
  // Node.js 18 would try only the first address of `localhost`, which may be IPv6's.
  family: 4,
  pskCallback: () => ({ psk: KEY, identity: 'rehearsal' }),
  checkServerIdentity: () => undefined,
};
const HEADERS = {
  'content-type': 'application/json',
  date: 'Thu, 01 Jan 1970 00:00:00 GMT',
  'x-amzn-requestid': 'rehearsal',
};

class Stub {
  reply = '{}';
  /** @type {Set<net.Socket>} */
  #sockets = new Set();
  #servers = [
    net.createServer((socket) => this.#answer(socket)),
    tls.createServer({ ...TLS, pskCallback: () => KEY }, (socket) => this.#answer(socket)),
  ];

  /**
   * Starts both servers and returns their URLs. These use a host name, so that lookups are
   * rehearsed.
   */
  async listen() {
    for (const server of this.#servers) {
      server.on('connection', (/** @type {net.Socket} */ socket) => {
        this.#sockets.add(socket.on('close', () => this.#sockets.delete(socket)));
      });
    }
    await Promise.all(this.#servers.map((it) => once(it.listen(0, '127.0.0.1'), 'listening')));
    const [plain, secure] = this.#servers.map(
      (it) => /** @type {net.AddressInfo} */ (it.address()),
    );
    rehearsedPorts.add(plain.port).add(secure.port);
    return [`http://localhost:${plain.port}`, `https://localhost:${secure.port}`];
  }

  /** @param {net.Socket} socket */
  #answer(socket) {
    socket.on('error', () => {});
    socket.on('data', (request) => {
      // Any other piece is the rest of a request that has been answered.
      if (!/^[A-Z]+ \//.test(request.toString('latin1', 0, 16))) return;
      const headers = Object.entries({ ...HEADERS, 'content-length': this.reply.length });
      const head = headers.map(([name, value]) => `${name}: ${value}\r\n`).join('');
      const body = request.includes('HEAD /') ? '' : this.reply;
      socket.write(`HTTP/1.1 200 OK\r\n${head}\r\n${body}`);
    });
  }

  /** Closes the servers and their open connections. */
  async close() {
    rehearsedPorts.clear();
    for (const socket of this.#sockets) socket.destroy();
    await Promise.all(this.#servers.map((it) => once(it.close(), 'close')));
  }
}

module.exports = { AGENT, HEADERS, Stub };

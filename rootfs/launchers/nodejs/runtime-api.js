// One keep-alive connection to the agent, used with blocking calls.
//
// Every page that a request writes has to be rewound, so the path from one event to
// the next is short: one write, one read, and neither streams nor an HTTP library.
'use strict';

const { once } = require('node:events');
const { readSync, writeSync } = require('node:fs');
const net = require('node:net');

const OK = 'HTTP/1.1 200 OK';
const BUFFER_BYTES = 16 * 1024;

/**
 * A Map, because an object's shape would vary with the optional headers and undo V8's
 * optimisations.
 * @typedef {Map<string, string>} Headers
 */

class RuntimeApi {
  #buffer = Buffer.allocUnsafeSlow(BUFFER_BYTES);
  /** How much of the buffer holds bytes that are not yet parsed. */
  #unread = 0;
  #fd;

  /**
   * @param {net.Socket} socket
   * @param {string} address
   */
  constructor(socket, address) {
    this.address = address;
    // Node.js has no public way to get a socket's descriptor.
    const handle = /** @type {any} */ (socket)._handle;
    handle.setBlocking(true);
    /** Keep a reference to the socket, so that its descriptor stays open. */
    this.socket = socket.unref();
    this.#fd = /** @type {number} */ (handle.fd);
  }

  get descriptor() {
    return this.#fd;
  }

  /** @param {string} address */
  static async connect(address) {
    const [host, port] = address.split(':');
    // Paused, so that the event loop never reads from it.
    const socket = net.connect({ host, port: Number(port), noDelay: true }).pause();
    await once(socket, 'connect');
    return new RuntimeApi(socket, address);
  }

  /**
   * Asks for the next event or restore, and waits for it, skipping the answers to earlier posts.
   * @param {'invocation' | 'restore'} kind
   * @param {string} headers Whole lines.
   * @param {string} [first] A post to send in the same write.
   */
  next(kind, headers, first = '') {
    this.#write(first + get(`${kind}/next`, headers));
    for (;;) {
      const answer = this.#receive();
      if (answer.status === OK) return answer;
    }
  }

  /**
   * Whether the agent has a recorded answer at `route`. No other answer may be pending.
   * @param {string} route
   */
  has(route) {
    this.#write(get(route, ''));
    return this.#receive().status === OK;
  }

  /**
   * Posts `body`, and waits for the answer. No other answer may be pending.
   * @param {string} route
   * @param {string} body
   */
  store(route, body) {
    this.post(route, body);
    this.#receive();
  }

  /**
   * @param {string} route
   * @param {string} body
   */
  post(route, body) {
    this.#write(message(route, body, ''));
  }

  /**
   * Begins a post whose body follows in chunks.
   * @param {string} route
   * @param {string} headers Whole lines.
   * @param {string} imported The modules that the request has loaded.
   */
  startChunks(route, headers, imported) {
    this.#write(head(route, `${headers}${importedHeader(imported)}Transfer-Encoding: chunked`));
  }

  /** @param {Buffer} bytes */
  sendChunk(bytes) {
    // An empty chunk would end the body.
    if (bytes.length === 0) return;
    const size = Buffer.from(`${bytes.length.toString(16)}\r\n`);
    this.#writeFrom(Buffer.concat([size, bytes, Buffer.from('\r\n')]), 0);
  }

  /** @param {string} trailers Whole lines. */
  endChunks(trailers) {
    this.#write(`0\r\n${trailers}\r\n`);
  }

  #receive() {
    const buffer = this.#buffer;
    let headEnd;
    while ((headEnd = buffer.subarray(0, this.#unread).indexOf('\r\n\r\n')) < 0) {
      this.#unread += this.#read(buffer, this.#unread);
    }
    const [status, ...lines] = buffer.toString('utf8', 0, headEnd).split('\r\n');
    /** @type {Headers} */
    const headers = new Map();
    for (const line of lines) {
      const colon = line.indexOf(': ');
      headers.set(line.slice(0, colon), line.slice(colon + 2));
    }
    const start = headEnd + 4;
    const end = start + Number(headers.get('Content-Length'));
    let whole = buffer;
    if (end > BUFFER_BYTES) {
      whole = Buffer.allocUnsafeSlow(end);
      buffer.copy(whole, 0, 0, this.#unread);
    }
    while (this.#unread < end) this.#unread += this.#read(whole, this.#unread);
    const body = whole.toString('utf8', start, end);
    if (this.#unread > end) buffer.copyWithin(0, end, this.#unread);
    this.#unread -= end;
    return { status, headers, body };
  }

  /**
   * @param {Buffer} buffer
   * @param {number} offset
   */
  #read(buffer, offset) {
    const count = uninterrupted(() =>
      readSync(this.#fd, buffer, offset, buffer.length - offset, null),
    );
    if (count === 0) throw new Error('the Runtime API hung up');
    return count;
  }

  /** @param {string} text */
  #write(text) {
    const sent = uninterrupted(() => writeSync(this.#fd, text));
    if (sent < Buffer.byteLength(text)) this.#writeFrom(Buffer.from(text), sent);
  }

  /**
   * @param {Buffer} bytes
   * @param {number} sent
   */
  #writeFrom(bytes, sent) {
    while (sent < bytes.length) sent += uninterrupted(() => writeSync(this.#fd, bytes, sent));
  }
}

/**
 * @param {string} route
 * @param {string} body
 * @param {string} headers Whole lines.
 */
function message(route, body, headers) {
  return head(route, `${headers}Content-Length: ${Buffer.byteLength(body)}`) + body;
}

/**
 * @param {string} route
 * @param {string} headers Lines, the last without its end.
 */
function head(route, headers) {
  return `POST /2018-06-01/runtime/${route} HTTP/1.1\r\nHost: lambda\r\n${headers}\r\n\r\n`;
}

/**
 * @param {string} route
 * @param {string} headers Whole lines.
 */
function get(route, headers) {
  return `GET /2018-06-01/runtime/${route} HTTP/1.1\r\nHost: lambda\r\n${headers}\r\n`;
}

/**
 * The post that ends a request.
 * @param {string} route
 * @param {string} body
 * @param {string} imported The modules that the request loaded.
 */
function result(route, body, imported) {
  return message(route, body, importedHeader(imported));
}

/** @param {string} imported */
function importedHeader(imported) {
  return imported && `Lambda-Runtime-Fcfaas-Imported: ${imported}\r\n`;
}

/** @param {() => number} transfer */
function uninterrupted(transfer) {
  for (;;) {
    try {
      return transfer();
    } catch (error) {
      if (/** @type {NodeJS.ErrnoException} */ (error).code !== 'EINTR') throw error;
    }
  }
}

module.exports = { result, RuntimeApi };

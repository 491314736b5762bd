// Records the actions of init that cannot be shared: random draws and sockets.
//
// Init can be stopped right before any such action, or between two CommonJS modules. Actions of
// native code are only found afterwards, and are attributed to the last such point. A connection is
// postponed instead, as if the network were slow, so that init stops with its event loop free for a
// rehearsal.
'use strict';

const { fstatSync } = require('node:fs');
const { basename } = require('node:path');

const { callers, nameOf, placeOf } = require('./callers.js');
const known = require('./known.js');
const { library, EXPOSING, NOTING, OFF } = require('./native.js');

const MAX_REPORTED = 32;

/**
 * A moment in init. `point` is where init can be stopped, and is absent for code that ran before
 * the launcher. `place` is the source location to show the owner.
 * @typedef {{order: number, point?: string, place?: string}} Position
 */
/** @typedef {{now: () => void, soon?: () => void}} Stops */

let isOn = false;
/** @type {string | undefined} */
let stopPoint;
/** @type {Stops | undefined} Set once the launcher can ask for the checkpoint. */
let stop;
let isHoldingBack = false;
let ownSocket = '';
let passed = 0;
/** @type {Position} */
let latest = { order: 0 };
/** @type {(Position & {what?: string}) | undefined} The earliest draw. */
let draw;
/** @type {{position: Position, inode: () => number | undefined}[]} */
let sockets = [];
/** @type {Set<string>} */
const peers = new Set();
let unseenDraws = 0;

/** @param {{isShared: boolean, stopPoint?: string, isLate: boolean}} order */
function begin(order) {
  isOn = order.isShared;
  stopPoint = order.stopPoint;
  // Discard the notes so far, as only Node.js itself has run.
  library.takeNotes();
  if (order.isLate) draw = { order: 0, what: 'a wrapper preloaded a module ahead of the launcher' };
}

/**
 * Lets init be stopped from now on. Call it just before the handler is loaded.
 * @param {Stops} stops
 * @param {number} descriptor The descriptor of the launcher's own connection.
 */
function allowStops(stops, descriptor) {
  [stop, ownSocket] = [stops, String(descriptor)];
  pass('start');
}

/** Stops postponing connections. Call it once init is over. */
function holdNoMore() {
  stop &&= { now: stop.now };
}

/** Init has reached its stop point, so from now on a draw is noted without stopping. */
function stopNoMore() {
  stopPoint = undefined;
}

/**
 * Notes that init has reached `point`, and stops there if the agent asked for that.
 * @param {string} point
 * @param {string} [place]
 * @param {boolean} [mustStop] Whether a run that is to stop cannot get past here anyway.
 */
function pass(point, place, mustStop = false) {
  if (!isOn) return;
  poll();
  if (stop && stopPoint && (mustStop || point === stopPoint)) {
    stopPoint = undefined;
    stop.now();
  }
  // While a connection is postponed, keep the earlier point: stopping later would let it connect.
  if (!isHoldingBack) latest = { order: ++passed, point: stop && point, place };
}

/**
 * @param {string | undefined} what
 * @param {Position} position
 */
function keepEarliest(what, position) {
  if (!draw || position.order < draw.order) draw = { ...position, what };
}

/**
 * Notes a draw, unless the calling package is known not to keep the value. Call it before the draw.
 * @param {string} deed Such as "drew random bytes".
 */
function noteDraw(deed) {
  if (!isOn || (draw && !stopPoint)) return;
  const stack = callers();
  if (known.isHarmlessDraw(stack)) return;
  pass('draw', placeOf(stack), true);
  keepEarliest(`${stack.length > 0 ? nameOf(stack[0].file) : 'it'} ${deed}`, latest);
}

/** @type {Position | undefined} */
let clockRead;

/** Notes a clock read. If a later action makes init stop, it stops before this read instead. */
function noteClockRead() {
  pass('clock', undefined, isHoldingBack);
  if (isOn && stop) clockRead = latest;
}

let connects = 0;

/**
 * Call it before a socket connects. Returns false if that must wait for the restore.
 * @param {() => number | undefined} descriptor Gives the socket's, for as long as it is open.
 * @param {boolean} canWait
 */
function noteConnect(descriptor, canWait) {
  if (!isOn) return true;
  if (isHoldingBack && canWait) return false;
  const point = `connect ${++connects}`;
  const isDue = isHoldingBack || point === stopPoint;
  pass(`before ${point}`, placeOf(callers()), isDue && !(canWait && stop?.soon));
  if (isOn && isDue && stopPoint && stop?.soon) {
    isHoldingBack = true;
    stop.soon();
    return false;
  }
  const position = { ...latest, point: stop && point };
  sockets.push({ position, inode: () => inodeOf(descriptor()) });
  return true;
}

/** @param {number | undefined} descriptor */
function inodeOf(descriptor = -1) {
  try {
    return fstatSync(descriptor).ino;
  } catch {
    return undefined;
  }
}

/** Processes the draws and sockets that native code has made since the last point. */
function poll() {
  const notes = library.takeNotes();
  const position = { ...latest, place: latest.place && `${latest.place} or later` };
  for (const line of notes ? notes.trimEnd().split('\n') : []) {
    const [kind, , first, second, ...words] = line.split(' ');
    const name = basename(words.join(' '));
    if (kind === 'connect') {
      peers.add(`${name}:${second}`);
    } else if (kind === 'socket') {
      if (first === ownSocket) continue;
      const inode = () => (inodeOf(Number(first)) === Number(second) ? Number(second) : undefined);
      sockets.push({ position: { ...position, order: position.order + 0.5 }, inode });
    } else if (
      kind !== 'draw' ||
      !known.isHarmlessNativeDraw(name, Number(first), Number(second))
    ) {
      keepEarliest(`${kind === 'overflow' ? 'native code' : name} drew random bytes`, position);
    }
  }
  if (library.unseenDraws() !== unseenDraws) keepEarliest(undefined, position);
  unseenDraws = library.unseenDraws();
}

/**
 * Resumes or ends watching. Call it when the agent has answered.
 * @param {boolean} isBeforeCheckpoint Whether with a warm-up or a chore, which are watched too.
 */
function goOn(isBeforeCheckpoint) {
  isOn = isBeforeCheckpoint;
  library.setMode(isBeforeCheckpoint ? NOTING : OFF);
}

/** Starts a new list of the peers that init connects to. Draws and sockets are no longer judged. */
function goOnAfterRestore() {
  isOn = isHoldingBack = false;
  peers.clear();
  library.setMode(NOTING);
}

/** Builds the report for the agent. From now on, the agent sees native draws itself. */
function report() {
  library.setMode(isOn ? EXPOSING : OFF);
  poll();
  if (!isOn) return { actions: [], peers: [...peers].slice(0, MAX_REPORTED) };
  sockets = sockets.filter(({ inode }) => inode());
  /** @type {(Position & {what?: string, socket?: number})[]} */
  const acts = sockets.map(({ position, inode }) => ({ ...position, socket: inode() }));
  if (draw) acts.push({ ...draw });
  acts.sort((one, other) => one.order - other.order);
  for (const act of acts) if (clockRead && clockRead.order < act.order) act.point = clockRead.point;
  return { actions: acts.slice(0, MAX_REPORTED), peers: [] };
}

const isWatching = () => isOn;
const hasDrawn = () => isOn && draw !== undefined;

module.exports = {
  allowStops,
  begin,
  goOn,
  goOnAfterRestore,
  hasDrawn,
  holdNoMore,
  isWatching,
  noteClockRead,
  noteConnect,
  noteDraw,
  pass,
  poll,
  report,
  stopNoMore,
};

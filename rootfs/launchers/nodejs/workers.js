// Tracks worker threads. Each has its own generators, which the launcher cannot reseed, and its own
// timers, which it must be asked to run.
'use strict';

const { readdirSync, readFileSync } = require('node:fs');
const { setTimeout } = require('node:timers');
const threads = require('node:worker_threads');

const watch = require('./watch.js');

const CHANNEL = 'fcfaas: flush';
/** A worker that neither answers nor runs for this long is blocked outside its event loop. */
const ANSWER_MS = 10;

/** @type {Map<threads.Worker, {idle: number, active: number}>} With the last reading of each. */
const running = new Map();

/** @param {string} preload The file that every thread is to load first. */
function install(preload) {
  threads.Worker = new Proxy(threads.Worker, {
    construct(Worker, [file, options], target) {
      watch.noteDraw('started a worker thread, whose generators cannot be reseeded');
      // With either of these options, the worker would not inherit the `--require` option.
      if (options?.execArgv || options?.env) {
        options = { ...options, execArgv: [`--require=${preload}`, ...(options.execArgv ?? [])] };
      }
      const worker = Reflect.construct(Worker, [file, options], target);
      running.set(worker, { idle: 0, active: -1 });
      worker.once('exit', () => running.delete(worker));
      return worker;
    },
  });
}

const exist = () => running.size > 0;

/** Whether any worker has done work since the last call, or is about to. */
function areBusy() {
  let hasAnyWorked = false;
  for (const [worker, last] of running) {
    const { idle, active } = worker.performance.eventLoopUtilization();
    // A worker that is blocked in `Atomics.wait` looks active, but its idle time does not grow.
    hasAnyWorked ||= idle > last.idle && Math.abs(active - last.active) > 0.1;
    running.set(worker, { idle, active });
  }
  return hasAnyWorked || (exist() && isAnotherRunning());
}

/**
 * Whether any other thread is running. A thread that the agent stopped at a system call counts too.
 */
function isAnotherRunning() {
  const others = readdirSync('/proc/self/task').filter((id) => Number(id) !== process.pid);
  const stat = (/** @type {string} */ id) => readFileSync(`/proc/self/task/${id}/stat`, 'utf8');
  try {
    return others.some((id) => /\) [RDt] /.test(stat(id)));
  } catch {
    // A thread has just ended.
    return true;
  }
}

let flushes = 0;

/**
 * Has each worker finish its work in the background.
 * @param {number} deadline
 */
async function flush(deadline) {
  const channel = new threads.BroadcastChannel(CHANNEL);
  const counts = { begun: 0, ended: 0 };
  channel.onmessage = (/** @type {any} */ { data }) =>
    counts[data === 'begun' ? 'begun' : 'ended']++;
  flushes++;
  let answerBy = Date.now() + ANSWER_MS;
  while (Date.now() < deadline && exist()) {
    const isAwaited = counts.begun < running.size && Date.now() < answerBy;
    if (!isAwaited && counts.ended === counts.begun) break;
    // Repeat the message, as a worker that is still starting has not received it.
    if (isAwaited) channel.postMessage(flushes);
    await new Promise((resolve) => setTimeout(resolve, 1));
    if (isAwaited && isAnotherRunning()) answerBy = Date.now() + ANSWER_MS;
  }
  channel.close();
}

/**
 * The worker's side of `flush`.
 * @param {() => Promise<void>} flushOwn
 */
function serveFlushes(flushOwn) {
  const channel = new threads.BroadcastChannel(CHANNEL);
  channel.onmessage = async (/** @type {any} */ { data }) => {
    if (typeof data !== 'number' || data === flushes) return;
    flushes = data;
    channel.postMessage('begun');
    await flushOwn();
    channel.postMessage('ended');
  };
  channel.unref();
}

module.exports = { areBusy, exist, flush, install, serveFlushes };

// Runs the JavaScript in each event, so that one deployment serves many tests.
'use strict';

const crypto = require('node:crypto');

let counter = 0;
const kept = { hooks: 0, draws: [] };
// Each generator is used in init, which is what makes it repeat after a rewind.
kept.draws.push(Math.random(), crypto.randomUUID(), crypto.randomBytes(1), crypto.randomInt(9));

exports.fcfaasBeforeRequest = async () => kept.hooks++;

exports.handler = (event, context, callback) => {
  const scope = { require, crypto, counter: ++counter, kept, event, context, callback };
  return new Function(...Object.keys(scope), event.code)(...Object.values(scope));
};

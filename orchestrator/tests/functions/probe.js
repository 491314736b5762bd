// Runs the JavaScript in each event, so that one deployment serves many tests.
'use strict';

const crypto = require('node:crypto');

let counter = 0;
const kept = { hooks: 0, draws: [] };

exports.fcfaasBeforeRequest = async () => kept.hooks++;

exports.handler = (event, context, callback) => {
  const scope = { require, crypto, counter: ++counter, kept, event, context, callback };
  return new Function(...Object.keys(scope), event.code)(...Object.values(scope));
};

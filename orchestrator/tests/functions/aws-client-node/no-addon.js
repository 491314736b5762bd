// Stands in for the add-on with which AWS's client calls the Runtime API. It takes minutes to build.
'use strict';

const Module = require('node:module');

const API = `http://${process.env.AWS_LAMBDA_RUNTIME_API}/2018-06-01/runtime/invocation`;
let posted;
const post = (route) => (id, body) => {
  posted = fetch(`${API}/${id}/${route}`, { method: 'POST', body }).then((it) => it.text());
};
const addon = {
  done: post('response'),
  error: post('error'),
  async next() {
    await posted;
    const event = await fetch(`${API}/next`);
    return { bodyJson: await event.text(), headers: Object.fromEntries(event.headers) };
  },
};

const load = Module._load;
Module._load = (name, ...rest) => (/rapid-client\.node$/.test(name) ? addon : load(name, ...rest));

// AWS's client loads its add-on even when it is told to use HTTP, and that takes minutes to build.
'use strict';

const Module = require('node:module');

const load = Module._load;
Module._load = (name, ...rest) => (name.endsWith('rapid-client.node') ? {} : load(name, ...rest));

// The handler of every Node.js workload. `WORKLOAD` names the module to run.
'use strict';

const run = require(`./${process.env.WORKLOAD}.js`);
let served = 0;

exports.handler = async (event) => ({ answer: run(event.seed), served: ++served });

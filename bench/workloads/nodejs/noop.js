// Does nothing, so that only the cost of isolation is left.
'use strict';

module.exports = (seed) => seed;

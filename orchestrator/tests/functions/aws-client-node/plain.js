// Runs the JavaScript in each event. It takes no callback, which AWS's newer client refuses.
'use strict';

exports.handler = (event, context) => new Function('context', event.code)(context);

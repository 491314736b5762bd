// An Express app behind serverless-http.
'use strict';

const express = require('express');
const serverless = require('serverless-http');

const app = express();

app.get('/items/:name', (request, response) => {
  const [, who = null] = /who=(\w+)/.exec(request.headers.cookie) ?? [];
  const tags = [request.query.tag ?? []].flat();
  response.cookie('a', '1').cookie('b', '2').json({ name: request.params.name, tags, who });
});

app.post('/reverse', express.raw({ type: '*/*' }), (request, response) => {
  response.status(201).type('application/octet-stream').send(request.body.reverse());
});

app.get('/old', (request, response) => response.redirect(307, '/items/new'));

exports.handler = serverless(app, { binary: ['application/octet-stream'] });

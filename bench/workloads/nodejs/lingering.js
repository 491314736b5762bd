// A streaming handler that works on for some seconds after its answer.
/* global awslambda */
exports.handler = awslambda.streamifyResponse(async (event, stream) => {
  stream.end('0');
  await new Promise((resolve) => setTimeout(resolve, 5000));
});

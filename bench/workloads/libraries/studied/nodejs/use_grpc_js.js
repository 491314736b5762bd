// requires: @grpc/grpc-js@1.14.7 @grpc/proto-loader@0.8.1
const { promisify } = require("node:util");
const grpc = require("@grpc/grpc-js");
const protoLoader = require("@grpc/proto-loader");

const definition = protoLoader.fromJSON({
  nested: {
    Note: { fields: { text: { type: "string", id: 1 } } },
    Greeter: { methods: { greet: { requestType: "Note", responseType: "Note" } } },
  },
});
const { Greeter } = grpc.loadPackageDefinition(definition);
const greet = (call, done) => done(null, { text: `Hello, ${call.request.text}` });

exports.handler = async () => {
  const server = new grpc.Server();
  server.addService(Greeter.service, { greet });
  const bind = promisify(server.bindAsync.bind(server));
  const port = await bind("127.0.0.1:0", grpc.ServerCredentials.createInsecure());
  const client = new Greeter(`127.0.0.1:${port}`, grpc.credentials.createInsecure());
  try {
    return { same: (await promisify(client.greet.bind(client))({ text: "Ada" })).text };
  } finally {
    client.close();
    server.forceShutdown();
  }
};

// requires: js-yaml@5.6.2
const yaml = require("js-yaml");

const config = yaml.load(`
services:
  orders: { replicas: 2, ports: [80, 443] }
  billing: { replicas: 1, timeout: 2.5 }
`);

exports.handler = async () => {
  const document = yaml.dump(config.services);
  return { same: [document, yaml.load(document).billing] };
};

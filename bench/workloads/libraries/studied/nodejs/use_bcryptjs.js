// requires: bcryptjs@3.0.3
const bcrypt = require("bcryptjs");

const PASSWORD = "not-a-real-password";
const ROUNDS = 10;

exports.handler = async () => {
  const hash = await bcrypt.hash(PASSWORD, ROUNDS);
  return { same: await bcrypt.compare(PASSWORD, hash), fresh: [hash] };
};

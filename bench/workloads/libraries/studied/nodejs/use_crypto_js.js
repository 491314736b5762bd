// requires: crypto-js@4.2.0
const CryptoJS = require("crypto-js");

const SECRET = "dummy passphrase";

exports.handler = async () => {
  const sealed = CryptoJS.AES.encrypt("order 42", SECRET).toString();
  const opened = CryptoJS.AES.decrypt(sealed, SECRET).toString(CryptoJS.enc.Utf8);
  return {
    same: [opened, CryptoJS.HmacSHA256(opened, SECRET).toString()],
    fresh: [sealed, CryptoJS.lib.WordArray.random(16).toString()],
  };
};

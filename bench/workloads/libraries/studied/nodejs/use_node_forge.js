// requires: node-forge@1.6.0
const forge = require("node-forge");

const key = forge.pkcs5.pbkdf2("not-a-real-password", "shop", 1000, 32, "sha256");

exports.handler = async () => {
  const iv = forge.random.getBytesSync(16);
  const cipher = forge.cipher.createCipher("AES-CBC", key);
  cipher.start({ iv });
  cipher.update(forge.util.createBuffer("order 42", "utf8"));
  cipher.finish();
  const decipher = forge.cipher.createDecipher("AES-CBC", key);
  decipher.start({ iv });
  decipher.update(cipher.output);
  decipher.finish();
  return { same: decipher.output.toString(), fresh: [forge.util.bytesToHex(iv)] };
};

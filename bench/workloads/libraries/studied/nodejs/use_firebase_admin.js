// requires: firebase-admin@14.7.0
const { generateKeyPairSync } = require("node:crypto");
const { cert, initializeApp } = require("firebase-admin/app");
const { getAuth } = require("firebase-admin/auth");
const { getFirestore } = require("firebase-admin/firestore");

// Made here so that the repository holds no private key.
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
initializeApp({
  credential: cert({
    projectId: "demo-shop",
    clientEmail: "orders@example.com",
    privateKey: privateKey.export({ type: "pkcs8", format: "pem" }),
  }),
});
const auth = getAuth();
const orders = getFirestore().collection("orders");

exports.handler = async () => {
  const token = await auth.createCustomToken("ada", { plan: "pro" });
  const { uid, claims } = JSON.parse(Buffer.from(token.split(".")[1], "base64url"));
  return { same: [uid, claims, orders.doc("42").path], fresh: [orders.doc().id] };
};

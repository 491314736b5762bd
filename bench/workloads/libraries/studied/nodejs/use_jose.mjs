// requires: jose@6.3.1
import { EncryptJWT, exportJWK, generateKeyPair, jwtDecrypt } from "jose";

const secret = new TextEncoder().encode("not-a-real-secret".padEnd(32, "-"));

export const handler = async () => {
  const token = await new EncryptJWT({ role: "admin" })
    .setProtectedHeader({ alg: "dir", enc: "A256GCM" })
    .setSubject("user-42")
    .setExpirationTime("15m")
    .encrypt(secret);
  const { payload } = await jwtDecrypt(token, secret);
  const { publicKey } = await generateKeyPair("ES256");
  const { x } = await exportJWK(publicKey);
  const [, , iv] = token.split(".");
  return { same: [payload.sub, payload.role], fresh: [iv, x] };
};

# requires: pycryptodome==4.8.1
from Crypto.Cipher import AES
from Crypto.Hash import SHA256
from Crypto.Protocol.KDF import HKDF
from Crypto.PublicKey import ECC
from Crypto.Random import get_random_bytes
from Crypto.Signature import DSS

key = HKDF(b"dummy secret", 32, b"orders", SHA256)
signer = DSS.new(ECC.generate(curve="p256"), "fips-186-3")


def handler(event, context):
    cipher = AES.new(key, AES.MODE_GCM)
    sealed, tag = cipher.encrypt_and_digest(b"order 42")
    opened = AES.new(key, AES.MODE_GCM, nonce=cipher.nonce).decrypt_and_verify(sealed, tag)
    digest = SHA256.new(opened)
    return {
        "same": [opened.decode(), digest.hexdigest()],
        "fresh": [cipher.nonce.hex(), signer.sign(digest).hex(), get_random_bytes(16).hex()],
    }

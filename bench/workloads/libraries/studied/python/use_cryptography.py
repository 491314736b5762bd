# requires: cryptography==51.0.1
import base64

from cryptography.fernet import Fernet
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

fernet = Fernet(base64.urlsafe_b64encode(b"not-a-real-secret".ljust(32, b"-")))


def handler(event, context):
    token = fernet.encrypt(b"order 42")
    signer = Ed25519PrivateKey.generate()
    signer.public_key().verify(signer.sign(token), token)
    keys = [signer.public_key().public_bytes_raw(), AESGCM.generate_key(bit_length=256)]
    return {
        "same": fernet.decrypt(token).decode(),
        "fresh": [token.decode(), *(key.hex() for key in keys)],
    }

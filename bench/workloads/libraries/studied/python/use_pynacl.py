# requires: pynacl==1.6.2
from nacl.public import PrivateKey, SealedBox
from nacl.secret import SecretBox

box = SecretBox(b"not-a-real-secret".ljust(SecretBox.KEY_SIZE, b"-"))


def handler(event, context):
    encrypted = box.encrypt(b"order 42")
    recipient = PrivateKey.generate()
    sealed = SealedBox(recipient.public_key).encrypt(box.decrypt(encrypted))
    return {
        "same": SealedBox(recipient).decrypt(sealed).decode(),
        "fresh": [encrypted.nonce.hex(), bytes(recipient.public_key).hex()],
    }

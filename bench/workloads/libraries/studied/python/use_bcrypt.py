# requires: bcrypt==5.1.0
import bcrypt

PASSWORD = b"not-a-real-password"
ROUNDS = 10


def handler(event, context):
    hashed = bcrypt.hashpw(PASSWORD, bcrypt.gensalt(ROUNDS))
    return {"same": bcrypt.checkpw(PASSWORD, hashed), "fresh": [hashed.decode()]}

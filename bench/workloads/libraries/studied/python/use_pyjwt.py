# requires: pyjwt==2.15.1
from datetime import datetime, timedelta, timezone
from uuid import uuid4

import jwt

SECRET = "not-a-real-secret-but-long-enough-for-hs256"


def handler(event, context):
    expires = datetime.now(timezone.utc) + timedelta(minutes=15)
    payload = {"sub": "user-42", "aud": "shop", "exp": expires, "jti": str(uuid4())}
    token = jwt.encode(payload, SECRET, algorithm="HS256")
    claims = jwt.decode(token, SECRET, algorithms=["HS256"], audience="shop")
    return {"same": [claims["sub"], jwt.get_unverified_header(token)], "fresh": [token]}

# requires: oauthlib==4.0.1
from oauthlib.common import generate_nonce, generate_token
from oauthlib.oauth2 import WebApplicationClient

client = WebApplicationClient("shop")


def handler(event, context):
    state = generate_token()
    verifier = client.create_code_verifier(64)
    url = client.prepare_request_uri(
        "https://127.0.0.1/authorize",
        scope=["openid", "email"],
        state=state,
        code_challenge=client.create_code_challenge(verifier, "S256"),
        code_challenge_method="S256",
    )
    callback = f"https://127.0.0.1/callback?code=abc&state={state}"
    code = client.parse_request_uri_response(callback, state=state)["code"]
    return {"same": client.prepare_request_body(code), "fresh": [url, verifier, generate_nonce()]}

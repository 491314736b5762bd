# requires: slack-bolt==1.31.2
import time
from urllib.parse import urlencode

from slack_bolt import App, BoltRequest
from slack_bolt.authorization import AuthorizeResult
from slack_sdk.signature import SignatureVerifier

SECRET = "dummy secret"


# With a plain token, Bolt would ask Slack who it belongs to.
def authorize(enterprise_id, team_id):
    return AuthorizeResult(enterprise_id=enterprise_id, team_id=team_id, bot_token="dummy")


app = App(signing_secret=SECRET, authorize=authorize, process_before_response=True)


@app.command("/order")
def order(ack, command):
    ack(f"Order {command['text']} has shipped")


def handler(event, context):
    body = urlencode({"command": "/order", "text": "42", "team_id": "T1", "user_id": "U1"})
    now = str(int(time.time()))
    headers = {
        "content-type": "application/x-www-form-urlencoded",
        "x-slack-request-timestamp": now,
        "x-slack-signature": SignatureVerifier(SECRET).generate_signature(timestamp=now, body=body),
    }
    response = app.dispatch(BoltRequest(body=body, headers=headers))
    return {"same": [response.status, response.body]}

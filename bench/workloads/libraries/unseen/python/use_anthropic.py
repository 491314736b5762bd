# requires: anthropic==2.25.0
import json

import anthropic
import httpx2


def answer(request):
    question = json.loads(request.content)["messages"][0]["content"]
    return httpx2.Response(
        200,
        json={
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": "dummy",
            "content": [{"type": "text", "text": f"You asked: {question}"}],
            "stop_reason": "end_turn",
            "usage": {"input_tokens": 5, "output_tokens": 7},
        },
    )


client = anthropic.Anthropic(
    api_key="dummy",
    base_url="http://127.0.0.1:8080",
    http_client=httpx2.Client(transport=httpx2.MockTransport(answer)),
)


def handler(event, context):
    message = client.messages.create(
        model="dummy", max_tokens=64, messages=[{"role": "user", "content": "Where is order 42?"}]
    )
    return {"same": [message.content[0].text, message.stop_reason, message.usage.output_tokens]}

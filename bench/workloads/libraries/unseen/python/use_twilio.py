# requires: twilio==9.14.1
from twilio.request_validator import RequestValidator
from twilio.rest import Client
from twilio.twiml.messaging_response import MessagingResponse

TOKEN = "dummy token"
URL = "https://shop.example/sms"
client = Client("ACdummy", TOKEN)
validator = RequestValidator(TOKEN)


def handler(event, context):
    form = {"From": "+15005550006", "Body": "order 42"}
    signature = validator.compute_signature(URL, form)
    reply = MessagingResponse()
    reply.message("Order 42 has shipped", to=form["From"])
    valid = validator.validate(URL, form, signature)
    return {"same": [signature, valid, str(reply), repr(client.messages("SM1"))]}

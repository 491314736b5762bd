"""One SNS call, which is a form and has XML for an answer."""

import boto3

client = boto3.client("sns")
TOPIC = "arn:aws:sns:us-east-1:000000000000:orders"


def handler(event: object, context: object) -> object:
    return client.publish(TopicArn=TOPIC, Message="1")["MessageId"]

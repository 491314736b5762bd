"""One DynamoDB call, with a client that the handler makes."""

import boto3


def handler(event: object, context: object) -> object:
    client = boto3.client("dynamodb")
    return client.get_item(TableName="orders", Key={"id": {"S": "1"}})["Item"]["state"]["S"]

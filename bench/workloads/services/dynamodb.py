"""One DynamoDB call, with a client from init."""

import boto3

client = boto3.client("dynamodb")


def handler(event: object, context: object) -> object:
    return client.get_item(TableName="orders", Key={"id": {"S": "1"}})["Item"]["state"]["S"]

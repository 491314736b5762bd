# requires: boto3==1.45.11
from urllib.parse import urlsplit

import boto3
from boto3.dynamodb.types import TypeSerializer

s3 = boto3.client("s3", endpoint_url="http://127.0.0.1:9000")
table = boto3.resource("dynamodb", endpoint_url="http://127.0.0.1:8000").Table("orders")
serializer = TypeSerializer()


def handler(event, context):
    url = s3.generate_presigned_url(
        "get_object", Params={"Bucket": "invoices", "Key": "2024/42.pdf"}, ExpiresIn=300
    )
    item = serializer.serialize({"id": 42, "items": ["tea", "milk"], "paid": True})
    # The URL's query changes with the time of signing.
    return {"same": {"path": urlsplit(url).path, "table": table.name, "item": item}}

"""One S3 call, which has the longest endpoint rules."""

import boto3
from botocore.config import Config

client = boto3.client("s3", config=Config(s3={"addressing_style": "path"}))


def handler(event: object, context: object) -> object:
    return client.get_object(Bucket="orders", Key="1")["Body"].read().decode()

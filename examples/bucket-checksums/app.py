"""Stores the SHA-256 of each new object under `checksums/`. It takes S3's own event."""

import hashlib
from typing import Any
from urllib.parse import unquote_plus

import boto3
from botocore.config import Config

# Most other S3 servers have no host name for each bucket.
s3 = boto3.client("s3", config=Config(s3={"addressing_style": "path"}))


def handler(event: dict[str, Any], context: object) -> None:
    for record in event["Records"]:
        bucket, key = record["s3"]["bucket"]["name"], unquote_plus(record["s3"]["object"]["key"])
        # Writing a checksum may notify this function again.
        if key.startswith("checksums/") or not record["eventName"].startswith("ObjectCreated:"):
            continue
        digest = hashlib.sha256()
        for chunk in s3.get_object(Bucket=bucket, Key=key)["Body"].iter_chunks(1 << 20):
            digest.update(chunk)
        s3.put_object(Bucket=bucket, Key=f"checksums/{key}", Body=digest.hexdigest())

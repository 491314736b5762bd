# requires: azure-storage-blob==12.31.1
import base64
from datetime import UTC, datetime

from azure.storage.blob import (
    BlobLeaseClient,
    BlobSasPermissions,
    BlobServiceClient,
    generate_blob_sas,
)

KEY = base64.b64encode(b"dummy" * 8).decode()
service = BlobServiceClient(
    "http://127.0.0.1:10000/shop", credential={"account_name": "shop", "account_key": KEY}
)


def handler(event, context):
    blob = service.get_blob_client("invoices", "2024/42.pdf")
    token = generate_blob_sas(
        blob.account_name,
        blob.container_name,
        blob.blob_name,
        account_key=KEY,
        permission=BlobSasPermissions(read=True),
        expiry=datetime(2040, 1, 1, tzinfo=UTC),
    )
    return {"same": f"{blob.url}?{token}", "fresh": [BlobLeaseClient(blob).id]}

# requires: google-cloud-storage==3.18.2
from google.auth.credentials import AnonymousCredentials
from google.cloud import storage

client = storage.Client(
    project="shop",
    credentials=AnonymousCredentials(),
    client_options={"api_endpoint": "http://127.0.0.1:9023"},
)


def handler(event, context):
    bucket = client.bucket("invoices")
    bucket.add_lifecycle_delete_rule(age=365)
    blob = bucket.blob("2024/order 42.pdf")
    blob.metadata = {"customer": "ada"}
    return {"same": [blob.path, blob.metadata, list(bucket.lifecycle_rules)]}

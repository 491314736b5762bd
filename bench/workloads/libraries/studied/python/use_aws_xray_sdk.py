# requires: aws-xray-sdk==2.16.0
import os

from aws_xray_sdk.core import patch_all, xray_recorder
from aws_xray_sdk.core.models.traceid import TraceId

xray_recorder.configure(service="orders", daemon_address="127.0.0.1:2000")
patch_all()


@xray_recorder.capture("total")
def total(prices):
    return sum(prices)


def handler(event, context):
    # Lambda supplies the segment; elsewhere the recorder needs one to be opened.
    if "LAMBDA_TASK_ROOT" not in os.environ:
        with xray_recorder.in_segment("orders"):
            return checkout()
    return checkout()


def checkout():
    with xray_recorder.in_subsegment("checkout") as subsegment:
        subsegment.put_annotation("order", 42)
        return {"same": [subsegment.name, total([350, 120])], "fresh": [TraceId().to_id()]}

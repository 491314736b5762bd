# requires: protobuf==7.37.1
from google.protobuf import json_format
from google.protobuf.struct_pb2 import Struct
from google.protobuf.timestamp_pb2 import Timestamp

defaults = json_format.ParseDict({"currency": "EUR", "paid": False}, Struct())


def handler(event, context):
    placed = Timestamp(seconds=1714564800)
    order = Struct()
    order.CopyFrom(defaults)
    order.update({"id": 42, "items": ["tea", "milk"], "placed": placed.ToJsonString()})
    decoded = Struct.FromString(order.SerializeToString())
    return {"same": json_format.MessageToJson(decoded, sort_keys=True, indent=None)}

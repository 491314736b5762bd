# requires: pymongo==4.20.3
from datetime import datetime

import bson
from bson import ObjectId, json_util
from pymongo import MongoClient

client = MongoClient("mongodb://127.0.0.1:27017", connect=False)
orders = client.shop.orders


def handler(event, context):
    order = {"_id": ObjectId(), "item": "tea", "placed": datetime(2024, 5, 1, 12)}
    decoded = bson.decode(bson.encode(order), orders.codec_options)
    order_id = decoded.pop("_id")
    return {"same": [orders.full_name, json_util.dumps(decoded)], "fresh": [str(order_id)]}

# requires: confluent-kafka==2.16.2
import json

from confluent_kafka import Producer

# librdkafka's own mock broker on loopback stands in for a cluster.
producer = Producer({"test.mock.num.brokers": 1, "client.id": "orders", "acks": "all"})


def handler(event, context):
    reports = []

    def delivered(error, message):
        reports.append([error and error.name(), message.topic(), message.partition()])

    producer.produce("orders", key="42", value=json.dumps({"item": "tea"}), on_delivery=delivered)
    waiting = producer.flush(5)
    return {"same": {"reports": reports, "waiting": waiting}}

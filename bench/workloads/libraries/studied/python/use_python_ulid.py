# requires: python-ulid==4.2.0
from ulid import ULID

first_order = ULID.from_str("01HWT0D7G0ABCDEFGHJKMNPQRS")


def handler(event, context):
    order = ULID()
    return {
        "same": [first_order.datetime.isoformat(), str(first_order.to_uuid()), order > first_order],
        "fresh": [str(order), str(ULID())],
    }

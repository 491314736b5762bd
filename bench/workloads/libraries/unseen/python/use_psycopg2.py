# requires: psycopg2-binary==2.9.13
from datetime import date
from decimal import Decimal

from psycopg2 import extensions, extras, pool

DSN = extensions.make_dsn(host="127.0.0.1", dbname="shop", user="shop", connect_timeout=2)
connections = pool.ThreadedConnectionPool(0, 2, DSN)
extras.register_uuid()


def handler(event, context):
    values = ["o'clock tea", Decimal("4.70"), date(2024, 5, 1), [1, 2], extras.Json({"id": 42})]
    return {
        "same": {
            "quoted": [extensions.adapt(value).getquoted().decode() for value in values],
            "parsed": extensions.INTEGERARRAY("{350,120}", None),
            "dsn": extensions.parse_dsn(DSN),
            "closed": connections.closed,
        }
    }

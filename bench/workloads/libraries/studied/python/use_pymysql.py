# requires: pymysql==1.2.4
from datetime import date
from decimal import Decimal

import pymysql

connection = pymysql.connect(
    host="127.0.0.1",
    user="orders",
    database="shop",
    cursorclass=pymysql.cursors.DictCursor,
    defer_connect=True,
)
# The server's greeting would set this, and escaping reads it.
connection.server_status = 0


def handler(event, context):
    with connection.cursor() as cursor:
        sql = cursor.mogrify(
            "SELECT id FROM orders WHERE name = %s AND day = %s AND total > %s AND id IN %s",
            ("O'Neil", date(2024, 5, 1), Decimal("4.70"), (41, 42)),
        )
    return {"same": sql}

# requires: duckdb==2.0.1
import duckdb

database = duckdb.connect(config={"home_directory": "/tmp"})
database.execute("CREATE TABLE orders AS SELECT i % 3 AS shop, i AS total FROM range(200000) t(i)")


def handler(event, context):
    totals = database.execute(
        "SELECT shop, sum(total) FROM orders WHERE total > ? GROUP BY shop ORDER BY shop", [100]
    ).fetchall()
    (order_id,) = database.execute("SELECT uuid()::VARCHAR").fetchone()
    return {"same": totals, "fresh": [order_id]}

# requires: psycopg==3.3.11 psycopg-binary==3.3.11 psycopg-pool==3.3.4
from datetime import date

from psycopg import sql
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool

pool = ConnectionPool("postgresql://app@127.0.0.1:5432/shop", min_size=1, open=False)
template = sql.SQL("SELECT {columns} FROM {table} WHERE customer = {name} AND placed > {since}")


def handler(event, context):
    query = template.format(
        columns=sql.SQL(", ").join(map(sql.Identifier, ["id", "total"])),
        table=sql.Identifier("orders"),
        name="O'Brien",
        since=date(2024, 5, 1),
    )
    return {"same": {"sql": query.as_string(), "target": conninfo_to_dict(pool.conninfo)}}

"""The service's tables. Every write can be repeated, as a message or a task may run twice."""

import os
from typing import Any

import psycopg

SCHEMA = """
create table if not exists orders (
    id text primary key, cents int not null, status text not null, day date default current_date
);
create table if not exists invoices (order_id text primary key references orders, total int);
create table if not exists reports (day date primary key, orders int, cents bigint);
"""


def query(statement: str, *values: object) -> list[Any]:
    """Runs one statement in a transaction of its own, and returns its rows."""
    with psycopg.connect(os.environ["DATABASE_URL"]) as connection:
        cursor = connection.execute(statement, values or None)
        return list(cursor) if cursor.description else []


def migrate(event: object, context: object) -> None:
    query(SCHEMA)

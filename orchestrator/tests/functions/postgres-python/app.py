"""Queries PostgreSQL through a connection that init has made."""

import os

import psycopg

connection = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)


def handler(event, context):
    return connection.execute("SELECT %s + 1, pg_backend_pid()", [event["n"]]).fetchone()

"""Queries PostgreSQL through a connection that is made again whenever it has been cut."""

import os

import psycopg

connection = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)


def fcfaas_before_request():
    global connection
    try:
        connection.execute("")
    except psycopg.OperationalError:
        connection = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)


def handler(event, context):
    return connection.execute("SELECT %s + 1, pg_backend_pid()", [event["n"]]).fetchone()

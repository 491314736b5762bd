"""Refuses a record that lacks a field."""

from typing import Any

FIELDS = ("patient_id", "born", "consent", "readings")


class InvalidRecord(Exception):
    pass


def handler(event: dict[str, Any], context: object) -> dict[str, Any]:
    if missing := [field for field in FIELDS if field not in event]:
        raise InvalidRecord(f"the record lacks {', '.join(missing)}")
    return event

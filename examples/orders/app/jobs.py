"""The workflow's last task, and the nightly report."""

from typing import Any

from database import query


def ship(order: dict[str, Any], context: object) -> None:
    query("update orders set status = 'shipped' where id = %s", order["id"])


def report(event: dict[str, str], context: object) -> Any:
    """Sums the day before the tick, so a tick that fires late still reports the right day."""
    statement = """
        insert into reports
        select %s::date - 1, count(*), coalesce(sum(cents), 0) from orders where day = %s::date - 1
        on conflict (day) do update set orders = excluded.orders, cents = excluded.cents
        returning orders, cents
    """
    return query(statement, event["time"], event["time"])[0]

"""A function with work in its init, and with imports that only its first request makes."""

import csv
import io

PRICES = dict(csv.reader(io.StringIO("".join(f"{n},{100 + n}\n" for n in range(20_000)))))


def handler(event: dict[str, int], context: object) -> str:
    import decimal
    import string

    price = decimal.Decimal(PRICES[str(event["seed"])]) / 100
    return string.Template("$price").substitute(price=price)

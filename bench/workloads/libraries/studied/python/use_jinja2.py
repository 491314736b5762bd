# requires: jinja2==3.1.6
from jinja2 import Environment

environment = Environment(autoescape=True)
receipt = environment.from_string(
    "<h1>{{ name | title }}</h1>"
    "{% for line in lines %}<p>{{ line.item }}: {{ '%.2f' | format(line.price) }}</p>{% endfor %}"
)
voucher = environment.from_string("{% for _ in range(20) %}{{ letters | random }}{% endfor %}")


def handler(event, context):
    lines = [{"item": "tea & milk", "price": 4.7}, {"item": "rice", "price": 2}]
    return {
        "same": receipt.render(name="ada lovelace", lines=lines),
        "fresh": [voucher.render(letters="ABCDEFGHJKLMNPQRSTUVWXYZ")],
    }

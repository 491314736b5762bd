# requires: celery==5.7.0
from celery import Celery

app = Celery("orders", broker="memory://", backend="cache+memory://")


@app.task(name="orders.total")
def total(prices):
    return sum(prices)


def handler(event, context):
    queued = total.delay([350, 120])
    with app.connection_for_read() as connection, connection.SimpleQueue("celery") as queue:
        message = queue.get(timeout=1)
        message.ack()
    args, kwargs, _ = message.payload
    done = total.apply(args, kwargs)
    return {"same": [message.headers["task"], done.get()], "fresh": [queued.id, done.id]}

# requires: prometheus-client==0.27.0
from prometheus_client import Counter, Histogram, generate_latest
from prometheus_client.parser import text_string_to_metric_families

orders = Counter("shop_orders", "Orders placed", ["country"])
totals = Histogram("shop_totals", "Order totals", ["country"], buckets=[100, 500])


def handler(event, context):
    orders.clear()
    totals.clear()
    for total in (350, 120, 80):
        orders.labels("NL").inc()
        totals.labels("NL").observe(total)
    families = text_string_to_metric_families(generate_latest().decode())
    samples = [sample for family in families for sample in family.samples]
    ours = [s for s in samples if s.name.startswith("shop_") and not s.name.endswith("_created")]
    return {"same": [[s.name, s.labels, s.value] for s in ours]}

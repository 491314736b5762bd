# requires: pyarrow==27.0.0
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

orders = pa.table(
    {
        "item": [("tea", "milk", "rice")[n % 3] for n in range(300)],
        "quantity": [n % 5 + 1 for n in range(300)],
    }
)


def handler(event, context):
    sink = pa.BufferOutputStream()
    pq.write_table(orders, sink, compression="snappy")
    table = pq.read_table(pa.BufferReader(sink.getvalue())).filter(pc.field("quantity") > 1)
    totals = table.group_by("item").aggregate([("quantity", "sum")]).sort_by("item")
    return {"same": totals.to_pylist(), "fresh": [str(pc.random(4).to_pylist())]}

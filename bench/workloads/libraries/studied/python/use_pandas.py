# requires: pandas==3.1.2
from io import StringIO

import pandas as pd

prices = pd.DataFrame({"item": ["tea", "milk", "rice"], "price": [350, 120, 200]})
CSV = "id,day,item,quantity\n" + "".join(
    f"{n},2024-05-{n % 28 + 1:02},{prices['item'][n % 3]},{n % 5 + 1}\n" for n in range(200)
)


def handler(event, context):
    orders = pd.read_csv(StringIO(CSV), parse_dates=["day"]).merge(prices, on="item")
    orders["total"] = orders["quantity"] * orders["price"]
    totals = orders.groupby(orders["day"].dt.day_name())["total"].sum()
    audit = orders.sample(20)["id"]
    return {"same": totals.to_dict(), "fresh": [",".join(audit.astype(str))]}

# requires: fastapi==0.170.4 mangum==0.22.0
from fastapi import FastAPI
from mangum import Mangum
from pydantic import BaseModel

app = FastAPI()
adapter = Mangum(app, lifespan="off")


class Item(BaseModel):
    name: str
    price: float


@app.put("/items/{item_id}")
def update_item(item_id: int, item: Item):
    return {"id": item_id, "name": item.name, "gross": round(item.price * 1.2, 2)}


def handler(event, context):
    request = {
        "version": "2.0",
        "requestContext": {"http": {"method": "PUT", "path": "/items/42", "sourceIp": "127.0.0.1"}},
        "headers": {"host": "127.0.0.1", "content-type": "application/json"},
        "body": '{"name": "tea", "price": 3.5}',
    }
    response = adapter(request, context)
    return {"same": [response["statusCode"], response["body"]]}

# requires: flask==3.1.3 apig-wsgi==2.20.0
from apig_wsgi import make_lambda_handler
from flask import Flask, jsonify, request

app = Flask(__name__)
adapter = make_lambda_handler(app)


@app.get("/items/<int:item_id>")
def get_item(item_id):
    return jsonify(id=item_id, currency=request.args.get("currency", "USD"))


def handler(event, context):
    proxy_event = {
        "httpMethod": "GET",
        "path": "/items/42",
        "queryStringParameters": {"currency": "EUR"},
        "headers": {"Host": "127.0.0.1"},
    }
    response = adapter(proxy_event, context)
    return {"same": [response["statusCode"], response["body"]]}

# requires: aws-lambda-powertools==3.42.2
from aws_lambda_powertools import Logger, Metrics
from aws_lambda_powertools.event_handler import APIGatewayRestResolver
from aws_lambda_powertools.metrics import MetricUnit

logger = Logger(service="orders")
metrics = Metrics(namespace="Shop", service="orders")
app = APIGatewayRestResolver()


@app.get("/orders/<order_id>")
def get_order(order_id):
    logger.info("Reading an order", order_id=order_id)
    metrics.add_metric(name="OrdersRead", unit=MetricUnit.Count, value=1)
    return {"id": order_id, "status": "paid"}


@logger.inject_lambda_context
@metrics.log_metrics(capture_cold_start_metric=True)
def handler(event, context):
    response = app.resolve({"httpMethod": "GET", "path": "/orders/42"}, context)
    return {"same": [response["statusCode"], response["body"]]}

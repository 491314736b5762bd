"""Uses module-level boto3 clients: to call a server, to fan out, and to call itself."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError

functions = boto3.client("lambda", config=Config(read_timeout=600))
outside = boto3.client("lambda", endpoint_url="https://server.test", verify="/tmp/root.pem")
with open("/tmp/root.pem", "w") as file:
    file.write(os.environ.get("ROOT", ""))


def call(client, name, event):
    return json.load(client.invoke(FunctionName=name, Payload=json.dumps(event))["Payload"])


def handler(event, context):
    try:
        if "fan_out" in event:
            with ThreadPoolExecutor(8) as pool:
                jobs = [{"code": f"result = {number} ** 2"} for number in range(8)]
                return list(pool.map(lambda job: call(functions, event["fan_out"], job), jobs))
        if "descend" in event:
            below = {"descend": event["descend"] - 1}
            return call(functions, context.function_name, below) if event["descend"] else "bottom"
        if "list" in event:
            return functions.list_functions()
        return call(outside, "any", {})
    except ClientError as error:
        return error.response["Error"]["Code"]

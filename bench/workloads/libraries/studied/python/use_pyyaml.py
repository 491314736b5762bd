# requires: pyyaml==6.0.5
import yaml

config = yaml.safe_load("""
defaults: &defaults {retries: 3, timeout: 2.5}
services:
  orders: {<<: *defaults, replicas: 2}
  billing: {<<: *defaults, retries: 5}
""")


def handler(event, context):
    document = yaml.safe_dump(config["services"])
    return {"same": [document, yaml.safe_load(document)["billing"]]}

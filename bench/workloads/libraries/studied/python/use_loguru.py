# requires: loguru==0.8.0
import json
import sys

from loguru import logger

lines = []
logger.remove()
logger.add(sys.stdout, serialize=True, level="INFO")
logger.add(lines.append, serialize=True, level="INFO")


def handler(event, context):
    lines.clear()
    with logger.contextualize(order=42):
        logger.debug("Below the level")
        logger.bind(currency="EUR").info("Paid {total}", total=470)
    records = [json.loads(line)["record"] for line in lines]
    return {"same": [[r["level"]["name"], r["message"], r["extra"]] for r in records]}

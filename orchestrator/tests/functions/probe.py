"""Runs the Python in each event, so that one deployment serves many tests."""

import os
import random
import time
import uuid

counter = 0
born = time.time()


def handler(event, context):
    global counter
    counter += 1
    scope = {"os": os, "random": random, "time": time, "uuid": uuid}
    scope.update(event=event, context=context, counter=counter, born=born)
    exec(event["code"], scope)
    return scope.get("result")

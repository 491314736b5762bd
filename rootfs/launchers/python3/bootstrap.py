"""Runs a Python Lambda handler against the Lambda Runtime API."""

import os

# Agents such as Sentry's look for the runtime under this name, and wrap its parts.
from awslambdaric import bootstrap

if __name__ == "__main__":
    bootstrap.run(os.environ["_HANDLER"], os.environ["AWS_LAMBDA_RUNTIME_API"])

"""Runs a Python Lambda handler against the Lambda Runtime API."""

import os

# Agents such as Sentry's look for the runtime under this name, and wrap its parts.
from awslambdaric import bootstrap, lambda_context

if __name__ == "__main__":
    if "_HANDLER" not in os.environ:
        from fcfaas_launcher import head_start

        head_start.await_function(os.environ["AWS_LAMBDA_RUNTIME_API"])
        lambda_context.read_variables()
    bootstrap.run(os.environ["_HANDLER"], os.environ["AWS_LAMBDA_RUNTIME_API"])

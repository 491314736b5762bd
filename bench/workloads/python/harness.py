"""The handler of every Python workload. `WORKLOAD` names the module to run."""

import importlib
import os
import resource

run = importlib.import_module(os.environ["WORKLOAD"]).run
served = 0
faults_at_checkpoint = 0

if os.environ["MODE"] == "fork":
    import fcfaas_forking

    fcfaas_forking.install(int(os.environ["WARMUPS"]))


def handler(event: dict[str, int], context: object) -> dict[str, object]:
    """Answers with the workload's result, and with how many requests this memory has seen."""
    global served, faults_at_checkpoint
    served += 1
    result = {"answer": run(event["seed"]), "served": served}
    if "count_faults" in event:
        # The kernel's count is not rewound, but the count saved in the last warm-up is.
        faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        result["faults"] = faults - faults_at_checkpoint
        faults_at_checkpoint = faults
    return result

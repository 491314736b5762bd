"""The order service in `examples/`, from OpenTofu's apply to its destroy.

BUILT has its packages, TOFU has OpenTofu, and DATABASE is the URL of an empty database.
"""

import json
import os
import shutil
import subprocess
import urllib.error
import urllib.request
from pathlib import Path
from urllib.parse import urlsplit

from harness import Case, Queue, daemon, fcfaas, main, order, until

TOFU = os.environ["TOFU"]
ORDERS = 40 if os.environ["BACKEND"] == "process" else 12


def tofu(*words):
    variables = {
        "fcfaas": os.environ["FCFAAS_ENDPOINT"],
        "database_url": os.environ["DATABASE"],
        "timeout": "300",
    }
    environment = os.environ | {f"TF_VAR_{name}": it for name, it in variables.items()}
    done = subprocess.run(
        [f"{TOFU}/bin/tofu", *words, "-no-color"],
        cwd="orders",
        env=environment,
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Service(Case):
    def ask(self, path, body=None):
        url = os.environ["FCFAAS_ENDPOINT"] + self.prefix + path
        request = urllib.request.Request(
            url, body and json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        try:
            return json.load(urllib.request.urlopen(request))
        except urllib.error.HTTPError as refusal:
            return {"status": refusal.code}

    def test_no_order_is_lost(self):
        shutil.copytree(os.environ["BUILT"], "orders")
        shutil.copy(Path(__file__).with_name("more_resources.tf"), "orders")
        # conda-forge files the provider under Terraform's registry.
        provider = Path("orders/provider.tf")
        provider.write_text(
            provider.read_text().replace("hashicorp/", "registry.terraform.io/hashicorp/")
        )
        tofu("init", f"-plugin-dir={TOFU}/plugins")
        tofu("apply", "-auto-approve")
        tofu("plan", "-detailed-exitcode")
        self.prefix = urlsplit(tofu("output", "-raw", "url")).path
        queue, dead, reports = (
            Queue.named(it) for it in ["orders", "orders-dead-letters", "reports"]
        )

        self.assertEqual(self.ask("orders", {"cents": 0}), {"status": 422})
        fcfaas("queue", "pause", "orders-consumer")
        placed = {
            self.ask("orders", {"cents": 100 * n})["id"]: 120 * n for n in range(1, ORDERS + 1)
        }
        self.assertEqual(len(placed), ORDERS)
        queue.send("no order")
        fcfaas("queue", "resume", "orders-consumer")
        states = daemon("stepfunctions")
        [machine] = [it["stateMachineArn"] for it in states.list_state_machines()["stateMachines"]]
        until(lambda: states.list_executions(stateMachineArn=machine)["executions"])
        order("kill")
        self.assertGreater(len(queue), 1, "the kill came too late")
        order("start")

        states = daemon("stepfunctions")
        wanted = {"stateMachineArn": machine, "statusFilter": "SUCCEEDED"}
        until(lambda: len(states.list_executions(**wanted)["executions"]) == ORDERS)
        for order_id, total in placed.items():
            self.assertEqual(self.ask(f"orders/{order_id}"), {"status": "shipped", "total": total})
        self.assertEqual(dead.take()["Body"], "no order")
        until(lambda: len(queue) == 0)
        self.assertEqual(len(dead), 0)

        # A rate's first tick is at once.
        tofu("apply", "-auto-approve", "-var=report_at=rate(1 day)")
        tofu("plan", "-detailed-exitcode", "-var=report_at=rate(1 day)")
        self.assertEqual(
            json.loads(reports.take()["Body"])["requestContext"]["condition"], "Success"
        )
        for time in ["tomorrow", "never"]:
            fcfaas("invoke", "orders-report", "--async", "--data", json.dumps({"time": time}))
        total = sum(placed.values()) * 100 // 120
        self.assertEqual(json.loads(reports.take()["Body"])["responsePayload"], [ORDERS, total])
        self.assertEqual(json.loads(dead.take()["Body"]), {"time": "never"})

        tofu("destroy", "-auto-approve")
        for listing in [["list"], ["workflow", "list"], ["queue", "list"], ["schedule", "list"]]:
            self.assertEqual(fcfaas(*listing, "--json"), "[]")


if __name__ == "__main__":
    main()

"""Drives Step Functions' API on the daemon at FCFAAS_ENDPOINT.

`Operations` needs the probe as the function `rewind`, and `Tenants` the keys in KEYS.
"""

import json
import os
import subprocess
import time
import unittest
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import boto3
from botocore import xform_name
from botocore.config import Config
from botocore.exceptions import ClientError

ENDPOINT = os.environ["FCFAAS_ENDPOINT"]
CONFIG = Config(retries={"total_max_attempts": 1}, read_timeout=600, inject_host_prefix=False)
ROLE = "arn:aws:iam::123456789012:role/any"
MACHINES = "arn:aws:states:eu-west-1:000000000000:stateMachine"
LIMIT = 6 << 20


def connect(*key, endpoint=ENDPOINT, config=CONFIG):
    return boto3.Session(*key).client("stepfunctions", endpoint_url=endpoint, config=config)


def only(**state):
    return json.dumps({"StartAt": "Only", "States": {"Only": state}})


def sample_of(shape):
    """A value with every field of `shape`. Its strings are no valid names or ARNs."""
    if shape.type_name == "structure":
        return {name: sample_of(member) for name, member in shape.members.items()}
    if shape.type_name == "list":
        return [sample_of(shape.member)]
    if shape.type_name == "string":
        return (shape.enum or ["?"])[-1]
    return True if shape.type_name == "boolean" else 1


ECHO = only(Type="Pass", End=True)
PAUSE = only(Type="Wait", SecondsPath="$", End=True)
PROBE = only(Type="Task", Resource="arn:aws:lambda:eu-west-1:1:function:rewind", End=True)


class Case(unittest.TestCase):
    def refused(self, code, call, **fields):
        with self.assertRaises(ClientError) as caught:
            call(**fields)
        self.assertEqual(caught.exception.response["Error"]["Code"], code, caught.exception)
        return caught.exception.response["Error"]["Message"]


class Machines(Case):
    api = connect()

    def create(self, definition=ECHO, name="boto", **fields):
        made = self.api.create_state_machine(
            name=name, definition=definition, **{"roleArn": ROLE, **fields}
        )
        self.addCleanup(self.api.delete_state_machine, stateMachineArn=made["stateMachineArn"])
        return made["stateMachineArn"]

    def start(self, machine, **fields):
        return self.api.start_execution(stateMachineArn=machine, **fields)["executionArn"]

    def ended(self, execution):
        for _ in range(5000):
            shown = self.api.describe_execution(executionArn=execution)
            if shown["status"] != "RUNNING":
                return shown
            time.sleep(0.03)
        self.fail("it never ended")

    def pages(self, operation, field, size, **fields):
        paginator = self.api.get_paginator(operation)
        pages = paginator.paginate(PaginationConfig={"PageSize": size}, **fields)
        return [item for page in pages for item in page[field]]


class Operations(Machines):
    def test_to_create_or_delete_twice_is_no_error(self):
        arn = self.create(type="EXPRESS", tracingConfiguration={"enabled": True})
        before = self.api.describe_state_machine(stateMachineArn=arn)
        self.create(type="EXPRESS", tracingConfiguration={"enabled": True}, roleArn=f"{ROLE}2")
        after = self.api.describe_state_machine(stateMachineArn=arn.replace("eu-west-1", "x"))
        for field in ["roleArn", "revisionId", "creationDate"]:
            self.assertEqual(before[field], after[field])
        self.assertEqual((after["type"], after["status"]), ("EXPRESS", "ACTIVE"))
        self.assertEqual(after["tracingConfiguration"], {"enabled": True})
        self.refused("StateMachineAlreadyExists", self.create)
        self.api.delete_state_machine(stateMachineArn=arn)
        for call in [self.api.describe_state_machine, self.api.start_execution]:
            self.refused("StateMachineDoesNotExist", call, stateMachineArn=arn)

    def test_what_is_wrong_is_refused_by_name(self):
        faulty = only(Type="Pass", Next="Nowhere")
        message = self.refused("InvalidDefinition", self.create, definition=faulty)
        self.assertRegex(message, "Only.*Next")
        for name in ["a b", "a/b", "..", "x" * 81]:
            self.refused("InvalidName", self.create, name=name)
        self.refused("ValidationException", self.create, versionDescription="unpublished")
        arn, update = self.create(), self.api.update_state_machine
        self.refused("MissingRequiredParameter", update, stateMachineArn=arn)
        self.refused("InvalidDefinition", update, stateMachineArn=arn, definition="[")
        self.refused("StateMachineDoesNotExist", update, stateMachineArn=f"{arn}2", roleArn=ROLE)
        for start in [self.api.start_execution, self.api.start_sync_execution]:
            self.refused("InvalidArn", start, stateMachineArn="boto")
            self.refused("StateMachineDoesNotExist", start, stateMachineArn=f"{arn}:live")
            self.refused("InvalidName", start, stateMachineArn=arn, name="a:b")
            self.refused("InvalidExecutionInput", start, stateMachineArn=arn, input="{")
            self.refused("ValidationException", start, stateMachineArn=arn, traceHeader="\n")
            self.refused("ValidationException", start, stateMachineArn=arn, input="1" * (LIMIT + 1))
        absent = arn.replace("stateMachine", "execution") + ":absent"
        for operation in ["describe_execution", "stop_execution", "get_execution_history"]:
            call = getattr(self.api, operation)
            self.refused("ExecutionDoesNotExist", call, executionArn=absent)
            self.refused("InvalidArn", call, executionArn=arn)
        self.refused("InvalidToken", self.api.list_state_machines, nextToken="stale")

        check = self.api.validate_state_machine_definition
        self.assertEqual(check(definition=ECHO)["result"], "OK")
        self.assertEqual(
            check(definition=faulty)["diagnostics"][0]["location"], "/States/Only/Next"
        )

    def test_every_operation_of_the_model_works_or_is_refused_by_name(self):
        lax = connect(config=CONFIG.merge(Config(parameter_validation=False)))
        for operation in lax.meta.service_model.operation_names:
            try:
                getattr(lax, xform_name(operation))()
            except ClientError as refusal:
                error = refusal.response["Error"]
                if error["Code"] != "ValidationException":
                    self.assertEqual(error["Message"], f"fcfaas does not support {operation}")

    def test_every_field_of_the_model_is_known(self):
        model = self.api.meta.service_model
        for operation in model.operation_names:
            fields = json.dumps(sample_of(model.operation_model(operation).input_shape)).encode()
            target = {"X-Amz-Target": f"AWSStepFunctions.{operation}", "Content-Type": "text/json"}
            try:
                urllib.request.urlopen(urllib.request.Request(ENDPOINT, fields, target)).close()
            except urllib.error.HTTPError as refusal:
                self.assertEqual(refusal.code, 400, operation)
                message = json.load(refusal)["message"]
                self.assertNotRegex(message, "(?i)unknown|no such|invalid type|`", operation)

    def test_what_would_have_no_effect_is_refused(self):
        arn, update = self.create(), self.api.update_state_machine
        for encryption in [
            {"type": "CUSTOMER_MANAGED_KMS_KEY", "kmsKeyId": "alias/orders"},
            {"type": "AWS_OWNED_KEY", "kmsKeyId": "alias/orders"},
        ]:
            for call, fields in [
                (self.create, {"name": "locked"}),
                (self.api.create_activity, {"name": "locked"}),
                (update, {"stateMachineArn": arn}),
            ]:
                fields["encryptionConfiguration"] = encryption
                self.refused("InvalidEncryptionConfiguration", call, **fields)
        update(stateMachineArn=arn, encryptionConfiguration={"type": "AWS_OWNED_KEY"})

        abroad = only(Type="Task", Resource="rewind", Credentials={"RoleArn": ROLE}, End=True)
        for call, fields in [
            (self.create, {"name": "abroad"}),
            (update, {"stateMachineArn": arn}),
            (self.api.test_state, {"stateName": "Only"}),
        ]:
            message = self.refused("InvalidDefinition", call, definition=abroad, **fields)
            self.assertIn("Credentials", message)
        [fault] = self.api.validate_state_machine_definition(definition=abroad)["diagnostics"]
        self.assertEqual(fault["location"], "/States/Only/Credentials")

    def test_lists_come_in_pages(self):
        names = ["a", "a-b", "a.b", "x" * 80]
        arns = [self.create(name=name) for name in names]
        listed = self.pages("list_state_machines", "stateMachines", 1)
        self.assertEqual([it["name"] for it in listed if it["name"] in names], names)

        started = [self.start(arns[-1], name=f"é{number}") for number in range(5)]
        self.assertEqual({self.ended(arn)["output"] for arn in started}, {"{}"})
        for status, expected in [("SUCCEEDED", started[::-1]), ("RUNNING", [])]:
            fields = {"stateMachineArn": arns[-1], "statusFilter": status}
            listed = self.pages("list_executions", "executions", 2, **fields)
            self.assertEqual([it["executionArn"] for it in listed], expected)

    def test_tags_size_the_vm(self):
        def memory():
            listed = json.load(urllib.request.urlopen(f"{ENDPOINT}/fcfaas/v1/workflows"))
            return next(it["memory_mb"] for it in listed if it["name"] == "boto")

        tags = [{"key": "fcfaas:memory", "value": "777"}, {"key": "team", "value": "a"}]
        arn = self.create(tags=tags)
        self.assertEqual(memory(), 777)
        for key, value in [("fcfaas:memroy", "256"), ("fcfaas:vcpus", "99"), ("fcfaas:vcpus", "")]:
            wrong = [{"key": key, "value": value}]
            self.refused("ValidationException", self.api.tag_resource, resourceArn=arn, tags=wrong)
        many = [{"key": str(number), "value": ""} for number in range(49)]
        self.refused("TooManyTags", self.api.tag_resource, resourceArn=arn, tags=many)
        self.api.untag_resource(resourceArn=arn, tagKeys=["fcfaas:memory"])
        self.assertNotEqual(memory(), 777)
        self.assertEqual(self.api.list_tags_for_resource(resourceArn=arn)["tags"], tags[1:])
        self.refused("ResourceNotFound", self.api.list_tags_for_resource, resourceArn=f"{arn}2")

    def test_a_synchronous_execution_tells_how_it_ended(self):
        def run(definition, **fields):
            self.api.update_state_machine(stateMachineArn=arn, definition=definition)
            return self.api.start_sync_execution(stateMachineArn=arn, **fields)

        arn = self.create(type="EXPRESS")
        largest = json.dumps("é" * (LIMIT // 2 - 1), ensure_ascii=False)
        ran = run(ECHO, input=largest)
        self.assertTrue(ran["output"] == largest)
        self.assertIn("x-fcfaas-instance", ran["ResponseMetadata"]["HTTPHeaders"])
        self.assertNotIn("output", run(ECHO, includedData="METADATA_ONLY"))
        ran = run(only(Type="Fail", Error="Bad", Cause="why"))
        self.assertEqual([ran[it] for it in ["status", "error", "cause"]], ["FAILED", "Bad", "why"])
        hasty = json.dumps({**json.loads(PAUSE), "TimeoutSeconds": 1})
        self.assertEqual(run(hasty, input="99")["status"], "TIMED_OUT")

    def test_the_host_prefix_can_stay(self):
        arn = self.create()
        usual = connect(endpoint=ENDPOINT.replace("://", "://x@"), config=None)
        self.assertEqual(usual.start_sync_execution(stateMachineArn=arn)["output"], "{}")

        def post(**headers):
            headers["X-Amz-Target"] = "AWSStepFunctions.StartSyncExecution"
            body = json.dumps({"stateMachineArn": arn}).encode()
            try:
                return json.load(
                    urllib.request.urlopen(urllib.request.Request(ENDPOINT, body, headers))
                )
            except urllib.error.HTTPError as refusal:
                return json.load(refusal)

        for host in ["sync-localhost", "sync-x.localhost:9001"]:
            self.assertEqual(post(Host=host)["status"], "SUCCEEDED")
        for headers in [{"Host": "sync-example.com"}, {"Origin": "null"}]:
            self.assertEqual(post(**headers)["__type"], "AccessDeniedException")

    def test_a_name_starts_one_execution_unless_the_type_is_express(self):
        arn = self.create(PAUSE)
        with ThreadPoolExecutor() as pool:
            (first,) = set(pool.map(lambda _: self.start(arn, name="n", input="99"), range(6)))
        self.assertEqual(len(self.api.list_executions(stateMachineArn=arn)["executions"]), 1)
        self.refused("ExecutionAlreadyExists", self.start, machine=arn, name="n", input="98")
        stopped = self.api.stop_execution(executionArn=first, cause="enough")["stopDate"]
        self.assertEqual(self.api.stop_execution(executionArn=first)["stopDate"], stopped)
        self.assertEqual(self.ended(first)["cause"], "enough")
        self.refused("ExecutionAlreadyExists", self.start, machine=arn, name="n", input="99")

        context = only(Type="Pass", InputPath="$$.Execution", End=True)
        arn = self.create(context, name="express", type="EXPRESS")
        both = {self.start(arn, name="n") for _ in range(2)}
        seen = [json.loads(self.ended(it)["output"]) for it in both]
        self.assertEqual(len(both), 2)
        self.assertEqual({(it["Id"], it["Name"]) for it in seen}, {(it, "n") for it in both})

    def test_an_express_history_has_the_data_that_logging_asks_for(self):
        def history(execution, size=100, **fields):
            self.ended(execution)
            fields["executionArn"] = execution
            return self.pages("get_execution_history", "events", size, **fields)

        arn, code = self.create(PROBE, type="EXPRESS"), json.dumps({"code": "result = 'secret'"})
        plain = self.start(arn, input=code)
        events = history(plain)
        self.assertEqual([it["id"] for it in events], list(range(1, len(events) + 1)))
        self.assertEqual(events[0]["executionStartedEventDetails"]["input"], code)
        self.assertEqual(events[-1]["executionSucceededEventDetails"]["output"], '"secret"')
        self.assertNotIn("secret", str(events[1:-1]))
        self.assertEqual(history(plain, 2), events)
        self.assertEqual(history(plain, 2, reverseOrder=True), events[::-1])

        logging = {"level": "ALL", "includeExecutionData": True}
        self.api.update_state_machine(stateMachineArn=arn, loggingConfiguration=logging)
        full = self.start(arn, input=code)
        self.assertEqual(history(full)[-2]["stateExitedEventDetails"]["output"], '"secret"')
        self.assertNotIn("secret", str(history(full, includeExecutionData=False)))

        self.api.update_state_machine(stateMachineArn=arn, definition=ECHO)
        then = self.api.describe_state_machine_for_execution(executionArn=full)
        self.assertEqual((then["definition"], then["loggingConfiguration"]), (PROBE, logging))


class Tenants(Case):
    def setUp(self):
        self.keys = {
            name: (key["AccessKeyId"], key["SecretAccessKey"])
            for name, key in json.loads(os.environ["KEYS"]).items()
        }

    def command(self, tenant, *words):
        names = ["FCFAAS_ACCESS_KEY_ID", "FCFAAS_SECRET_ACCESS_KEY"]
        environment = {**os.environ, **dict(zip(names, self.keys[tenant], strict=True))}
        command = [os.environ["FCFAAS"], *words]
        return subprocess.run(command, input=ECHO, env=environment, capture_output=True, text=True)

    def test_only_a_right_signature_passes(self):
        for code, key in [
            ("UnrecognizedClientException", ("dummy", "dummy")),
            ("InvalidSignatureException", (self.keys["ann"][0], self.keys["bob"][1])),
        ]:
            self.refused(code, connect(*key).list_state_machines)

    def test_a_tenant_sees_nothing_of_another(self):
        ann, bob, operator = (connect(*self.keys[it]) for it in ["ann", "bob", "operator"])
        arn = f"{MACHINES}:private"
        ann.create_state_machine(name="private", definition=PAUSE, roleArn=ROLE)
        execution = ann.start_execution(stateMachineArn=arn, input="99")["executionArn"]
        for operation in ["describe_state_machine", "start_sync_execution", "list_executions"]:
            call = getattr(bob, operation)
            self.refused("StateMachineDoesNotExist", call, stateMachineArn=arn)
            self.refused("InvalidArn", call, stateMachineArn=f"{arn}+ann")
        for words in [["logs"], ["dedup"], ["workflow", "run"], ["workflow", "delete"]]:
            self.assertEqual(self.command("bob", *words, "private").returncode, 2)
            self.assertIn("only for the tenant", self.command("bob", *words, "private+ann").stderr)
        deploy = ["workflow", "deploy", "private", "-"]
        self.assertEqual(self.command("bob", *deploy, "--tenant=ann").returncode, 2)
        self.assertEqual(bob.list_state_machines()["stateMachines"], [])
        self.assertNotIn("private", self.command("bob", "workflow", "list").stdout)

        # The name is free for bob, and gives him none of ann's executions.
        self.assertEqual(self.command("operator", *deploy, "--tenant=bob").returncode, 0)
        for operation in ["describe_execution", "stop_execution", "get_execution_history"]:
            self.refused("ExecutionDoesNotExist", getattr(bob, operation), executionArn=execution)
        usual = connect(*self.keys["bob"], endpoint=ENDPOINT.replace("://", "://x@"), config=None)
        self.assertEqual(usual.start_sync_execution(stateMachineArn=arn)["output"], "{}")
        bob.delete_state_machine(stateMachineArn=arn)
        self.assertEqual(ann.describe_execution(executionArn=execution)["status"], "RUNNING")

        (machine,) = operator.list_state_machines()["stateMachines"]
        (found,) = operator.list_executions(stateMachineArn=machine["stateMachineArn"])[
            "executions"
        ]
        operator.stop_execution(executionArn=found["executionArn"])
        self.assertEqual(ann.describe_execution(executionArn=execution)["status"], "ABORTED")


if __name__ == "__main__":
    unittest.main()

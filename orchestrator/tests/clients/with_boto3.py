"""Drives Lambda's API on the daemon at FCFAAS_ENDPOINT, with nothing changed but that."""

import base64
import hashlib
import io
import json
import os
import time
import unittest
import urllib.request
import zipfile
from concurrent.futures import ThreadPoolExecutor

import boto3
from botocore import xform_name
from botocore.config import Config
from botocore.exceptions import ClientError, WaiterError

CONFIG = Config(retries={"total_max_attempts": 1}, read_timeout=600)
ENDPOINT = os.environ["FCFAAS_ENDPOINT"]
client = boto3.client("lambda", endpoint_url=ENDPOINT, config=CONFIG)

SOURCE = """
import os, time
count = 0
def handler(event, context):
    global count
    count += 1
    scope = {"os": os, "time": time, "context": context, "count": count, "edition": %r}
    return eval(event.get("eval", "edition"), scope)
"""


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def edition(number, **others):
    return zipped({"app.py": SOURCE % number, **others})


class Function(unittest.TestCase):
    name = "boto"

    def __getattr__(self, operation):
        """`self.get_alias(…)` is the client's, for this function."""
        call = getattr(client, operation)
        return lambda **fields: call(**{"FunctionName": self.name, **fields})

    def create(self, code=None, **fields):
        usual = {"Runtime": "python3.11", "Handler": "app.handler", "Timeout": 180}
        created = self.create_function(
            Role="arn:aws:iam::123456789012:role/any",
            Code={"ZipFile": code or edition(1)},
            **{**usual, **fields},
        )
        self.addCleanup(client.delete_function, FunctionName=created["FunctionName"])
        return created

    def wait(self, waiter, **fields):
        patience = {"Delay": 0.05, "MaxAttempts": 5000}
        client.get_waiter(waiter).wait(FunctionName=self.name, WaiterConfig=patience, **fields)

    def eval(self, expression="edition", **fields):
        reply = self.invoke(Payload=json.dumps({"eval": expression}), **fields)
        result = json.load(reply["Payload"])
        self.assertNotIn("FunctionError", reply, result)
        return result

    def refused(self, kind, words, call, **fields):
        with self.assertRaises(ClientError) as caught:
            call(**fields)
        error = caught.exception.response["Error"]
        self.assertEqual(error["Code"], f"{kind}Exception", error)
        self.assertIn(words, error["Message"])
        return caught.exception.response

    def test_create_read_and_invoke(self):
        code = edition(1)
        created = self.create(code, Description="d", MemorySize=256, Tags={"team": "a"})
        self.assertEqual((created["State"], created["StateReasonCode"]), ("Pending", "Creating"))
        self.wait("function_active_v2")
        got = self.get_function(FunctionName=created["FunctionArn"])
        shown = got["Configuration"]
        digest = base64.b64encode(hashlib.sha256(code).digest()).decode()
        self.assertEqual((shown["CodeSha256"], shown["CodeSize"]), (digest, len(code)))
        self.assertEqual((shown["Description"], shown["MemorySize"]), ("d", 256))
        self.assertEqual((shown["Role"], got["Tags"]), (created["Role"], {"team": "a"}))
        self.assertEqual(urllib.request.urlopen(got["Code"]["Location"]).read(), code)
        self.refused("ResourceConflict", "already exist", self.create)

        context = base64.b64encode(b'{"custom": {"k": "v"}}').decode()
        self.assertEqual(
            self.eval("context.client_context.custom['k']", ClientContext=context), "v"
        )
        tail = self.invoke(Payload='{"eval": "print(42)"}', LogType="Tail")["LogResult"]
        self.assertRegex(
            base64.b64decode(tail).decode(),
            r"^START RequestId: (\S+) Version: \$LATEST\n42\nEND RequestId: \1\n"
            r"REPORT RequestId: \1\tDuration: \d+\.\d\d ms\tBilled Duration: \d+ ms"
            r"\tMemory Size: 256 MB\tMax Memory Used: [1-9]\d* MB\t\n$",
        )
        self.assertEqual(self.invoke(Payload='{"eval": "1/0"}')["FunctionError"], "Unhandled")
        self.assertEqual(self.invoke(InvocationType="DryRun")["StatusCode"], 204)
        self.assertEqual(self.invoke(InvocationType="Event")["StatusCode"], 202)
        chunk, end = self.invoke_with_response_stream()["EventStream"]
        self.assertEqual(
            (chunk, end), ({"PayloadChunk": {"Payload": b"1"}}, {"InvokeComplete": {}})
        )

    def test_a_failure_shows_in_the_state_and_what_worked_serves_on(self):
        broken = zipped({"app.py": "import absent"})
        self.create(broken)
        self.assertRaises(WaiterError, self.wait, "function_active")
        self.assertIn("absent", self.get_function_configuration()["StateReason"])
        self.refused("ResourceConflict", "Failed", self.invoke)

        self.update_function_code(ZipFile=edition(1))
        self.wait("function_active")
        self.update_function_code(ZipFile=broken)
        self.assertRaises(WaiterError, self.wait, "function_updated")
        shown = self.get_function_configuration()
        self.assertEqual((shown["State"], shown["LastUpdateStatus"]), ("Active", "Failed"))
        self.assertEqual(self.eval(), 1)
        self.update_function_configuration(Timeout=170)
        self.wait("function_updated_v2")
        self.assertEqual(self.eval(), 1)

    def test_a_handler_can_be_renamed_in_two_calls(self):
        self.create()
        self.update_function_code(ZipFile=zipped({"main.py": SOURCE % 2}))
        self.update_function_configuration(Handler="main.handler")
        self.wait("function_updated")
        self.assertEqual(self.eval(), 2)

    def test_revisions_and_dry_runs_change_nothing(self):
        revision = self.create()["RevisionId"]
        update = self.update_function_code
        self.refused("PreconditionFailed", "RevisionId", update, ZipFile=edition(2), RevisionId="x")
        update(ZipFile=edition(2), DryRun=True)
        self.assertEqual(
            (self.eval(), self.get_function_configuration()["RevisionId"]), (1, revision)
        )

    def test_versions_and_aliases(self):
        self.assertEqual(self.create(Publish=True)["Version"], "1")
        self.wait("published_version_active", Qualifier="1")
        self.assertEqual(self.publish_version()["Version"], "1")
        self.assertEqual(
            self.update_function_code(ZipFile=edition(2), Publish=True)["Version"], "2"
        )
        arn = self.create_alias(Name="live", FunctionVersion="1")["AliasArn"]
        seen = "[edition, context.function_version, context.invoked_function_arn]"
        self.assertEqual(self.eval(seen, FunctionName=arn), [1, "1", arn])
        self.assertEqual(self.eval(FunctionName="123456789012:function:boto:2"), 2)

        self.update_alias(Name="live", RoutingConfig={"AdditionalVersionWeights": {"2": 0.5}})
        versions = {self.invoke(Qualifier="live")["ExecutedVersion"] for _ in range(40)}
        self.assertEqual(versions, {"1", "2"})
        self.assertEqual(len(self.list_aliases(FunctionVersion="2")["Aliases"]), 1)
        self.refused("ResourceConflict", "live", self.delete_function, Qualifier="2")
        self.refused("ResourceNotFound", ":9", self.update_alias, Name="live", FunctionVersion="9")
        self.delete_alias(Name="live")
        self.delete_function(Qualifier="2")
        self.refused("ResourceNotFound", "live", self.get_alias, Name="live")
        self.refused("ResourceNotFound", ":2", self.invoke, Qualifier="2")
        listed = self.list_versions_by_function()["Versions"]
        self.assertEqual([version["Version"] for version in listed], ["$LATEST", "1"])

    def test_lists_come_in_pages(self):
        names = ["boto", "boto-a", "boto_b"]
        for name in names:
            self.create(FunctionName=name)
        pages = client.get_paginator("list_functions").paginate(PaginationConfig={"PageSize": 2})
        pages = [[it["FunctionName"] for it in page["Functions"]] for page in pages]
        self.assertEqual(max(map(len, pages)), 2)
        self.assertEqual([name for page in pages for name in page if "boto" in name], names)

    def test_our_settings_come_as_tags_and_a_file(self):
        code = edition(1, **{"fcfaas-warmup.json": "\ufeff{}\r\n"})
        arn = self.create(code, Tags={"fcfaas:warmup-count": "3"})["FunctionArn"]
        self.assertEqual([self.eval("count"), self.eval("count")], [4, 4])
        client.tag_resource(Resource=arn, Tags={"fcfaas:isolation": "none", "team": "a"})
        self.assertEqual([self.eval("count"), self.eval("count")], [4, 5])
        client.untag_resource(Resource=arn, TagKeys=["fcfaas:isolation", "fcfaas:warmup-count"])
        self.assertEqual(self.eval("count"), self.eval("count"))
        wrong = {"Resource": arn, "Tags": {"fcfaas:isolaton": "vm"}}
        self.refused("InvalidParameterValue", "`fcfaas:isolation`", client.tag_resource, **wrong)
        self.assertEqual(client.list_tags(Resource=arn)["Tags"], {"team": "a"})

    def test_concurrency(self):
        self.create(Publish=True)
        self.put_function_concurrency(ReservedConcurrentExecutions=2)
        self.assertEqual(self.get_function_concurrency()["ReservedConcurrentExecutions"], 2)
        with ThreadPoolExecutor() as pool:
            calls = [pool.submit(self.eval, "time.sleep(2)") for _ in range(3)]
        (error,) = [call.exception().response for call in calls if call.exception()]
        self.assertEqual(error["Reason"], "ReservedFunctionConcurrentInvocationLimitExceeded")

        self.create_alias(Name="live", FunctionVersion="1")
        provision = self.put_provisioned_concurrency_config
        too_many = {"Qualifier": "live", "ProvisionedConcurrentExecutions": 3}
        self.refused("InvalidParameterValue", "reserved", provision, **too_many)
        provision(Qualifier="live", ProvisionedConcurrentExecutions=2)
        give_up = time.monotonic() + 180
        while self.get_provisioned_concurrency_config(Qualifier="live")["Status"] != "READY":
            self.assertLess(time.monotonic(), give_up)
            time.sleep(0.05)
        headers = self.invoke(Qualifier="live")["ResponseMetadata"]["HTTPHeaders"]
        self.assertEqual(headers["x-fcfaas-start"], "warm")
        (listed,) = self.list_provisioned_concurrency_configs()["ProvisionedConcurrencyConfigs"]
        self.assertEqual(listed["AvailableProvisionedConcurrentExecutions"], 2)
        self.delete_provisioned_concurrency_config(Qualifier="live")
        get = self.get_provisioned_concurrency_config
        self.refused("ProvisionedConcurrencyConfigNotFound", "", get, Qualifier="live")

        self.put_function_concurrency(ReservedConcurrentExecutions=0)
        self.refused("TooManyRequests", "reserved", self.invoke)
        self.delete_function_concurrency()
        self.assertEqual(self.eval(), 1)

    def test_layers_outlast_their_deletion(self):
        arns = []
        for value in ["first", "second"]:
            content = {"ZipFile": zipped({"python/shared.py": f"value = {value!r}"})}
            published = client.publish_layer_version(
                LayerName="boto", Content=content, CompatibleRuntimes=["python3.11"]
            )
            arns.append(published["LayerVersionArn"])
        (layer,) = client.list_layers(CompatibleRuntime="python3.11")["Layers"]
        self.assertEqual(layer["LatestMatchingVersion"]["Version"], 2)
        location = client.get_layer_version_by_arn(Arn=arns[1])["Content"]["Location"]
        self.assertEqual(urllib.request.urlopen(location).read(), content["ZipFile"])
        self.assertEqual([it["Arn"] for it in self.create(Layers=arns)["Layers"]], arns)
        client.delete_layer_version(LayerName="boto", VersionNumber=2)
        (left,) = client.list_layer_versions(LayerName="boto")["LayerVersions"]
        self.assertEqual(left["Version"], 1)
        self.update_function_code(ZipFile=edition(2))
        self.wait("function_updated")
        self.assertEqual(self.eval("__import__('shared').value"), "second")
        update = self.update_function_configuration
        self.refused("InvalidParameterValue", "boto:2", update, Layers=[arns[1]])

    def test_urls_permissions_and_event_settings(self):
        self.create()
        url = self.create_function_url_config(AuthType="NONE")["FunctionUrl"]
        self.assertEqual(urllib.request.urlopen(url).read(), b"1")
        self.update_function_url_config(AuthType="AWS_IAM")
        self.assertRaisesRegex(OSError, "403", urllib.request.urlopen, url)
        (listed,) = self.list_function_url_configs()["FunctionUrlConfigs"]
        self.assertEqual(listed["FunctionUrl"], self.get_function_url_config()["FunctionUrl"])
        self.delete_function_url_config()
        self.refused("ResourceNotFound", "URL", self.get_function_url_config)

        self.add_permission(StatementId="s", Action="lambda:InvokeFunctionUrl", Principal="*")
        self.assertEqual(json.loads(self.get_policy()["Policy"])["Statement"][0]["Sid"], "s")
        self.remove_permission(StatementId="s")
        self.refused("ResourceNotFound", "policy", self.get_policy)

        self.put_function_event_invoke_config(MaximumRetryAttempts=0)
        self.update_function_event_invoke_config(MaximumEventAgeInSeconds=60)
        (config,) = self.list_function_event_invoke_configs()["FunctionEventInvokeConfigs"]
        self.assertEqual(
            (config["MaximumRetryAttempts"], config["MaximumEventAgeInSeconds"]), (0, 60)
        )
        self.delete_function_event_invoke_config()
        self.refused("ResourceNotFound", "", self.get_function_event_invoke_config)

    def test_cloudformation_is_refused_in_its_own_protocol(self):
        stacks = boto3.client("cloudformation", endpoint_url=ENDPOINT, config=CONFIG)
        self.refused("UnsupportedOperation", "Deploy with OpenTofu", stacks.describe_stacks)

    def test_every_operation_is_there_or_refused_by_name(self):
        lax = Config(parameter_validation=False).merge(CONFIG)
        unchecked = boto3.client("lambda", endpoint_url=ENDPOINT, config=lax)
        model = unchecked.meta.service_model
        for name in model.operation_names:
            members = model.operation_model(name).input_shape.members.items()
            in_path = [key for key, it in members if it.serialization.get("location") == "uri"]
            try:
                getattr(unchecked, xform_name(name))(**dict.fromkeys(in_path, "1"))
            except ClientError as refusal:
                code, message = (refusal.response["Error"][it] for it in ["Code", "Message"])
                if code == "UnsupportedOperationException":
                    self.assertRegex(message, rf"\b{name}\b")
                else:
                    self.assertRegex(code, "^(ResourceNotFound|InvalidParameterValue)", name)


if __name__ == "__main__":
    unittest.main()

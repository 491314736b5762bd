"""How the settings of triggers are stored and refused. `Tenants` needs the keys in KEYS."""

import json
import os
from datetime import UTC, datetime

from botocore import xform_name
from harness import ROLE, Case, create_witness, daemon, fcfaas, main, run_fcfaas, until, zipped

INVALID = "InvalidParameterValue"
FUNCTION = "arn:aws:lambda:eu-west-1:000000000000:function:"
SCHEDULE = {
    "ScheduleExpression": "cron(0 3 1 1 ? 2199)",
    "FlexibleTimeWindow": {"Mode": "OFF"},
    "Target": {"Arn": FUNCTION + "f", "RoleArn": ROLE},
}


class Mappings(Case):
    @classmethod
    def setUpClass(cls):
        cls.api, cls.arn = daemon("lambda"), create_witness("mapped")

    def test_settings_come_back_and_change_one_by_one(self):
        given = {
            "EventSourceArn": self.queue().arn,
            "BatchSize": 50,
            "MaximumBatchingWindowInSeconds": 2,
            "ScalingConfig": {"MaximumConcurrency": 3},
            "FunctionResponseTypes": ["ReportBatchItemFailures"],
            "FilterCriteria": {"Filters": [{"Pattern": '{"body": ["a"]}'}]},
            "MetricsConfig": {"Metrics": ["EventCount"]},
        }
        create = self.api.create_event_source_mapping
        made = create(FunctionName="mapped", Tags={"team": "a"}, **given)
        self.assertLessEqual(
            {**given, "FunctionArn": self.arn, "State": "Enabled"}.items(), made.items()
        )
        self.refused("ResourceConflict", made["UUID"], create, FunctionName="mapped", **given)
        uuid, arn = {"UUID": made["UUID"]}, made["EventSourceMappingArn"]
        self.api.update_event_source_mapping(
            **uuid, FilterCriteria={}, ScalingConfig={}, Enabled=False
        )
        [shown] = self.api.list_event_source_mappings(FunctionName=self.arn)["EventSourceMappings"]
        self.assertEqual([shown["BatchSize"], shown["State"]], [50, "Disabled"])
        self.assertFalse({"FilterCriteria", "ScalingConfig"} & set(shown))
        self.api.tag_resource(Resource=arn, Tags={"fcfaas:event": "body"})
        self.api.untag_resource(Resource=arn, TagKeys=["team"])
        self.assertEqual(self.api.list_tags(Resource=arn)["Tags"], {"fcfaas:event": "body"})
        self.api.delete_event_source_mapping(**uuid)
        self.refused("ResourceNotFound", "", self.api.get_event_source_mapping, **uuid)

    def test_deleting_a_function_names_the_mapping_that_is_left(self):
        create_witness("leaving")
        create_witness("leaving-not")
        self.api.create_alias(FunctionName="leaving", Name="live", FunctionVersion="$LATEST")
        names = ["leaving", "leaving:live", "leaving-not"]
        uuids = [fcfaas("queue", "add", name, self.queue().arn) for name in names]
        done = run_fcfaas("delete", "leaving")
        self.assertEqual(done.returncode, 0, done)
        named = [f"fcfaas queue delete {uuid}" in done.stderr for uuid in uuids]
        self.assertEqual(named, [True, True, False])
        for uuid in uuids:
            fcfaas("queue", "delete", uuid)

    def test_what_cannot_work_is_refused_by_name(self):
        queue, fifo = self.queue().arn, self.queue(".fifo").arn
        for words, fields in [
            ("Kinesis", {"EventSourceArn": "arn:aws:kinesis:eu-west-1:123456789012:stream/s"}),
            (
                "DynamoDB",
                {"EventSourceArn": "arn:aws:dynamodb:eu-west-1:123456789012:table/t/stream/1"},
            ),
            (
                "Kafka",
                {"SelfManagedEventSource": {"Endpoints": {"KAFKA_BOOTSTRAP_SERVERS": ["a:1"]}}},
            ),
            ("time-out of 0", {"EventSourceArn": self.queue("-0", VisibilityTimeout=0).arn}),
            ("does not exist", {"EventSourceArn": queue + "x"}),
            ("region", {"EventSourceArn": "arn:aws:sqs:example.test/:123456789012:q"}),
            ("batching window", {"BatchSize": 11}),
            ("FIFO", {"EventSourceArn": fifo, "MaximumBatchingWindowInSeconds": 1}),
            ("MaximumRetryAttempts", {"MaximumRetryAttempts": 1}),
            ("KMSKeyArn", {"KMSKeyArn": "arn:aws:kms:eu-west-1:123456789012:key/k"}),
            (
                "look into the body",
                {"FilterCriteria": {"Filters": [{"Pattern": '{"kind": ["a"]}'}]}},
            ),
            ("fcfaas:event", {"Tags": {"fcfaas:events": "body"}}),
        ]:
            fields = {"FunctionName": "mapped", "EventSourceArn": queue, **fields}
            self.refused(INVALID, words, self.api.create_event_source_mapping, **fields)
        self.assertEqual(fcfaas("queue", "list", "--json"), "[]")


class Schedules(Case):
    def test_every_operation(self):
        api, used = daemon("scheduler"), set()
        api.meta.events.register("before-call", lambda model, **_: used.add(xform_name(model.name)))
        group = api.create_schedule_group(Name="g.1", Tags=[{"Key": "a", "Value": "1"}])[
            "ScheduleGroupArn"
        ]
        api.tag_resource(ResourceArn=group, Tags=[{"Key": "b", "Value": "2"}])
        api.untag_resource(ResourceArn=group, TagKeys=["a"])
        self.assertEqual(
            api.list_tags_for_resource(ResourceArn=group)["Tags"], [{"Key": "b", "Value": "2"}]
        )
        self.assertEqual(api.get_schedule_group(Name="g.1")["Arn"], group)
        self.assertEqual(
            [it["Name"] for it in api.list_schedule_groups()["ScheduleGroups"]], ["default", "g.1"]
        )
        retries = {"MaximumEventAgeInSeconds": 600, "MaximumRetryAttempts": 0}
        given = {
            **SCHEDULE,
            "Name": "a",
            "GroupName": "g.1",
            "Description": "é",
            "ScheduleExpressionTimezone": "Europe/Berlin",
            "StartDate": datetime(2100, 1, 1, tzinfo=UTC),
            "FlexibleTimeWindow": {"Mode": "FLEXIBLE", "MaximumWindowInMinutes": 5},
            "Target": {**SCHEDULE["Target"], "Input": "1.10", "RetryPolicy": retries},
        }
        for _ in range(2):
            api.create_schedule(**given, ClientToken="same")
        self.refused("Conflict", "exists", api.create_schedule, **given)
        self.assertLessEqual(given.items(), api.get_schedule(Name="a", GroupName="g.1").items())
        api.update_schedule(**SCHEDULE, Name="a", GroupName="g.1", State="DISABLED")
        self.assertNotIn("Description", api.get_schedule(Name="a", GroupName="g.1"))
        api.create_schedule(**SCHEDULE, Name="a")
        pages = api.get_paginator("list_schedules").paginate(PaginationConfig={"PageSize": 1})
        self.assertCountEqual(
            [it["GroupName"] for page in pages for it in page["Schedules"]], ["default", "g.1"]
        )
        self.assertEqual(len(api.list_schedules(State="DISABLED")["Schedules"]), 1)
        api.delete_schedule_group(Name="g.1")
        api.delete_schedule(Name="a")
        self.refused("ResourceNotFound", "no such schedule", api.delete_schedule, Name="a")
        self.assertEqual(api.list_schedules()["Schedules"], [])
        self.assertEqual(used, set(map(xform_name, api.meta.service_model.operation_names)))

    def test_what_cannot_work_is_refused_by_name(self):
        create, target = daemon("scheduler").create_schedule, SCHEDULE["Target"]
        for words, fields in [
            ("six fields", {"ScheduleExpression": "cron(0 3 * * *)"}),
            ("no time zone", {"ScheduleExpressionTimezone": "Mars/Olympus"}),
            ("KmsKeyArn", {"KmsKeyArn": "arn:aws:kms:eu-west-1:123456789012:key/k"}),
            ("not valid JSON", {"Target": {**target, "Input": "text"}}),
            (
                "aws-sdk:sqs",
                {"Target": {**target, "Arn": "arn:aws:scheduler:::aws-sdk:sqs:sendMessage"}},
            ),
            ("SqsParameters", {"Target": {**target, "SqsParameters": {"MessageGroupId": "a"}}}),
        ]:
            self.refused("Validation", words, create, **{**SCHEDULE, "Name": "a", **fields})
        self.refused("ResourceNotFound", "group", create, **SCHEDULE, Name="a", GroupName="none")


class Functions(Case):
    def create(self, name, source="handler = print", **fields):
        api, code = daemon("lambda"), zipped(source)
        api.create_function(
            FunctionName=name,
            Runtime="python3.11",
            Handler="app.handler",
            Role=ROLE,
            Code=code,
            Timeout=60,
            **fields,
        )
        return api

    def test_a_setting_that_would_not_protect_is_refused(self):
        vpc = {"VpcConfig": {"SubnetIds": ["subnet-1"], "SecurityGroupIds": ["sg-1"]}}
        for words, fields in [
            ("fcfaas:network", vpc),
            ("KMSKeyArn", {"KMSKeyArn": "arn:aws:kms:eu-west-1:123456789012:key/k"}),
            ("SQS queue or an SNS topic", {"DeadLetterConfig": {"TargetArn": FUNCTION + "f"}}),
        ]:
            self.refused(INVALID, words, self.create, name="guarded", **fields)
        tenancy = {"TenantIsolationMode": "PER_TENANT"}
        api = self.create("guarded", **vpc, Tags={"fcfaas:network": "none"}, TenancyConfig=tenancy)
        self.assertNotIn("FunctionError", api.invoke(FunctionName="guarded", TenantId="a"))
        untag = {"Resource": FUNCTION + "guarded", "TagKeys": ["fcfaas:network"]}
        self.refused(INVALID, "VpcConfig", api.untag_resource, **untag)
        for kind in ["RequestResponse", "Event"]:
            self.refused(
                INVALID, "tenant id", api.invoke, FunctionName="guarded", InvocationType=kind
            )
        task = {"Type": "Task", "Resource": FUNCTION + "guarded", "End": True}
        states = daemon("stepfunctions")
        machine = states.create_state_machine(
            name="guarded",
            definition=json.dumps({"StartAt": "a", "States": {"a": task}}),
            roleArn=ROLE,
            type="EXPRESS",
        )["stateMachineArn"]
        self.assertIn("tenant id", run_fcfaas("workflow", "run", "guarded").stdout)
        states.delete_state_machine(stateMachineArn=machine)
        for words, arn in [("its own", FUNCTION + "guarded"), ("S3", "arn:aws:s3:::bucket")]:
            places = {"DestinationConfig": {"OnFailure": {"Destination": arn}}}
            self.refused(
                INVALID,
                words,
                api.put_function_event_invoke_config,
                FunctionName="guarded",
                **places,
            )
        pinned = {
            "UpdateRuntimeOn": "Manual",
            "RuntimeVersionArn": "arn:aws:lambda:eu-west-1::runtime:" + "0" * 64,
        }
        self.refused(
            INVALID,
            "RuntimeVersionArn",
            api.put_runtime_management_config,
            FunctionName="guarded",
            **pinned,
        )

        fcfaas("deploy", "guarded", os.environ["EXAMPLES"] + "hello", "--reset")
        self.assertNotIn("FunctionError", api.invoke(FunctionName="guarded"))
        self.assertNotIn("VpcConfig", api.get_function_configuration(FunctionName="guarded"))

    def test_a_loop_runs_on_only_if_it_is_allowed(self):
        source = """import os, urllib.request as web
def handler(count, context):
    print("reached", count)
    url = os.environ["AWS_ENDPOINT_URL_LAMBDA"] + "/2015-03-31/functions/loop/invocations"
    if count % 100 < 20:
        web.urlopen(web.Request(url, b"%d" % (count + 1), {"X-Amz-Invocation-Type": "Event"}))
"""
        api = self.create("loop", source)
        api.put_function_event_invoke_config(FunctionName="loop", MaximumRetryAttempts=0)
        self.assertEqual(
            api.get_function_recursion_config(FunctionName="loop")["RecursiveLoop"], "Terminate"
        )
        api.invoke(FunctionName="loop", Payload="0")
        until(lambda: "failed" in fcfaas("events", "loop"))
        self.assertNotIn("reached 17", fcfaas("logs", "loop"))
        api.put_function_recursion_config(FunctionName="loop", RecursiveLoop="Allow")
        api.invoke(FunctionName="loop", Payload="100")
        until(lambda: "reached 120" in fcfaas("logs", "loop"))

    def test_a_layers_policy_is_stored(self):
        api, layer = daemon("lambda"), {"LayerName": "shared", "VersionNumber": 1}
        api.publish_layer_version(LayerName="shared", Content=zipped(""))
        grant = {**layer, "StatementId": "a", "Action": "lambda:GetLayerVersion", "Principal": "*"}
        revision = api.add_layer_version_permission(**grant)["RevisionId"]
        self.refused("ResourceConflict", "exists", api.add_layer_version_permission, **grant)
        [statement] = json.loads(api.get_layer_version_policy(**layer)["Policy"])["Statement"]
        self.assertEqual(statement["Principal"], "*")
        remove = api.remove_layer_version_permission
        self.refused("PreconditionFailed", "", remove, **layer, StatementId="a", RevisionId="old")
        remove(**layer, StatementId="a", RevisionId=revision)
        self.refused("ResourceNotFound", "", api.get_layer_version_policy, **layer)


class Tenants(Case):
    def test_a_trigger_is_its_tenants_and_needs_a_mapped_role(self):
        keys, queue = json.loads(os.environ["KEYS"]), self.queue()
        keys = {name: (it["AccessKeyId"], it["SecretAccessKey"]) for name, it in keys.items()}
        ann, bob = (daemon("lambda", keys[it]) for it in ["ann", "bob"])
        for key in keys.values():
            create_witness("f", key, Role="arn:aws:iam::123456789012:role/mapped")
        source = {"EventSourceArn": queue.arn}
        self.refused(
            INVALID, "[[roles]]", bob.create_event_source_mapping, FunctionName="f", **source
        )
        made = ann.create_event_source_mapping(FunctionName="f", **source)
        queue.send("a")
        self.assertEqual(self.call().answer().bodies(), ["a"])
        self.assertEqual(bob.list_event_source_mappings()["EventSourceMappings"], [])
        self.refused("ResourceNotFound", "", bob.delete_event_source_mapping, UUID=made["UUID"])
        self.refused("ResourceNotFound", "", bob.list_tags, Resource=made["EventSourceMappingArn"])

        ann, bob = (daemon("scheduler", keys[it]) for it in ["ann", "bob"])
        ann.create_schedule(**SCHEDULE, Name="a")
        self.assertEqual(bob.list_schedules()["Schedules"], [])
        self.refused("ResourceNotFound", "", bob.delete_schedule, Name="a")
        self.refused("Validation", "only for the tenant bob", bob.delete_schedule, Name="a+ann")
        others = {**SCHEDULE, "Target": {"Arn": FUNCTION + "f+ann", "RoleArn": ROLE}}
        self.refused(
            "Validation", "only for the tenant bob", bob.create_schedule, **others, Name="a"
        )


if __name__ == "__main__":
    main()

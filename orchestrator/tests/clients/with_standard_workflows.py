"""Drives Standard workflows on the daemon at FCFAAS_ENDPOINT, and serves moto at MOTO.

All but `Tenants` need the probe as the function `rewind`. `Tenants` needs the keys in KEYS.
"""

import json
import logging
import os
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import boto3
from moto.server import ThreadedMotoServer
from with_step_functions import CONFIG, ECHO, MACHINES, PAUSE, ROLE, Case, Machines, connect, only

MOTO = os.environ["MOTO"]
STATES = "arn:aws:states:::"


def setUpModule():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", urlsplit(MOTO).port, verbose=False)
    server.start()
    unittest.addModuleCleanup(server.stop)


def moto(service):
    return boto3.client(service, endpoint_url=MOTO, config=CONFIG)


def call(resource, parameters, **fields):
    return only(Type="Task", Resource=STATES + resource, Parameters=parameters, End=True, **fields)


def receive(queue):
    # An emulated guest's first start takes longer than the longest poll.
    for _ in range(15):
        reply = moto("sqs").receive_message(
            QueueUrl=queue, WaitTimeSeconds=20, MessageAttributeNames=["All"]
        )
        if "Messages" in reply:
            return reply["Messages"][0]
    raise TimeoutError(f"no message came to {queue}")


class Standard(Machines):
    def queue(self):
        return moto("sqs").create_queue(QueueName=self._testMethodName[:80])["QueueUrl"]

    def begin(self, definition, given=None, **fields):
        self.made = getattr(self, "made", 0) + 1
        machine = self.create(definition, name=f"m{self.made}", **fields)
        return self.start(machine, input=json.dumps(given or {}))

    def output(self, execution):
        shown = self.ended(execution)
        self.assertEqual(shown["status"], "SUCCEEDED", shown)
        return json.loads(shown["output"])

    def events(self, execution):
        return self.pages("get_execution_history", "events", 1000, executionArn=execution)

    def types(self, execution):
        return " ".join(it["type"] for it in self.events(execution)[2:-1])


class Callbacks(Standard):
    def sent(self, **fields):
        """An execution that has sent its token to a queue, and that token."""
        queue, body = self.queue(), {"token.$": "$$.Task.Token"}
        parameters = {"QueueUrl": queue, "MessageBody": body}
        execution = self.begin(call("sqs:sendMessage.waitForTaskToken", parameters, **fields))
        return execution, json.loads(receive(queue)["Body"])["token"]

    def activity(self, name="pack", **fields):
        arn = self.api.create_activity(name=name, **fields)["activityArn"]
        self.addCleanup(self.api.delete_activity, activityArn=arn)
        return arn

    def test_a_token_answers_once_and_cannot_be_altered(self):
        (execution, token), succeed = self.sent(), self.api.send_task_success
        altered = token[:-1] + ("0" if token[-1] != "0" else "1")
        self.refused("TaskTimedOut", succeed, taskToken=altered, output="1")
        self.refused("InvalidToken", succeed, taskToken="guess", output="1")
        self.refused("InvalidOutput", succeed, taskToken=token, output="{")
        self.refused("ValidationException", succeed, taskToken=token, output="1" * 262145)
        succeed(taskToken=token, output='{"ok": 1.10}')
        self.refused("TaskTimedOut", succeed, taskToken=token, output="2")
        self.assertEqual(self.ended(execution)["output"], '{"ok": 1.10}')
        expected = "TaskScheduled TaskStarted TaskSubmitted TaskSucceeded TaskStateExited"
        self.assertEqual(self.types(execution), expected)
        scheduled = self.events(execution)[2]["taskScheduledEventDetails"]
        self.assertEqual(scheduled["resource"], "sendMessage.waitForTaskToken")
        self.assertIn(token, scheduled["parameters"])

    def test_a_failure_and_a_stop_end_the_task(self):
        execution, token = self.sent()
        self.api.send_task_failure(taskToken=token, error="Denied", cause="no")
        self.assertEqual([self.ended(execution)[it] for it in ["error", "cause"]], ["Denied", "no"])
        execution, token = self.sent()
        self.api.stop_execution(executionArn=execution)
        self.refused("TaskTimedOut", self.api.send_task_heartbeat, taskToken=token)

    def test_heartbeats_keep_a_task_alive_until_they_stop(self):
        execution, token = self.sent(HeartbeatSeconds=3)
        for _ in range(8):
            self.api.send_task_heartbeat(taskToken=token)
            time.sleep(0.5)
        self.assertEqual(self.api.describe_execution(executionArn=execution)["status"], "RUNNING")
        self.assertEqual(self.ended(execution)["error"], "States.Timeout")
        self.refused("TaskTimedOut", self.api.send_task_success, taskToken=token, output="1")

    def test_each_task_of_an_activity_goes_to_one_worker(self):
        def work(name):
            task = self.api.get_activity_task(activityArn=arn, workerName=name)
            self.api.send_task_success(taskToken=task["taskToken"], output=task["input"] + "0")

        arn = self.activity()
        each = json.loads(only(Type="Task", Resource=arn, End=True))
        definition = json.dumps(
            {"StartAt": "M", "States": {"M": {"Type": "Map", "ItemProcessor": each, "End": True}}}
        )
        with ThreadPoolExecutor(5) as pool:
            working = pool.map(work, [f"w{number}" for number in range(1, 21)])
            execution = self.begin(definition, list(range(1, 21)))
            list(working)
        self.assertEqual(self.output(execution), list(range(10, 210, 10)))
        started = [it.get("activityStartedEventDetails") for it in self.events(execution)]
        self.assertEqual(len({it["workerName"] for it in started if it}), 20)

    def test_an_activitys_time_counts_from_its_start(self):
        arn = self.activity()
        execution = self.begin(only(Type="Task", Resource=arn, TimeoutSeconds=1, End=True))
        time.sleep(1.5)
        self.api.get_activity_task(activityArn=arn)
        self.assertEqual(self.ended(execution)["error"], "States.Timeout")
        expected = "ActivityScheduled ActivityStarted ActivityTimedOut"
        self.assertEqual(self.types(execution), expected)
        absent = self.begin(only(Type="Task", Resource=f"{arn}2", End=True))
        self.assertIn("pack2 does not exist", self.ended(absent)["cause"])

    def test_activities_are_kept_listed_and_tagged(self):
        tags = [{"key": "team", "value": "a"}]
        arns = [self.activity("a", tags=tags), self.activity("b"), self.activity("a")]
        listed = self.pages("list_activities", "activities", 1)
        self.assertEqual([it["activityArn"] for it in listed], arns[:2])
        self.assertEqual(self.api.list_tags_for_resource(resourceArn=arns[0])["tags"], tags)
        self.refused("InvalidName", self.api.create_activity, name="a/b")
        self.api.delete_activity(activityArn=arns[0])
        for operation in [self.api.describe_activity, self.api.get_activity_task]:
            self.refused("ActivityDoesNotExist", operation, activityArn=arns[0])

    def test_express_cannot_wait(self):
        definition = only(Type="Task", Resource=self.activity(), End=True)
        message = self.refused(
            "InvalidDefinition", self.create, definition=definition, type="EXPRESS"
        )
        self.assertIn("Standard", message)


class Integrations(Standard):
    def test_sqs_under_both_types(self):
        queue, attributes = self.queue(), {"a": {"DataType": "String", "StringValue": "é"}}
        parameters = {
            "QueueUrl.$": "$.to",
            "MessageBody.$": "$.body",
            "MessageAttributes": attributes,
        }
        definition = call("sqs:sendMessage", parameters)
        for kind, body, sent in [
            ("STANDARD", {"b": 1, "a": 2}, '{"b":1,"a":2}'),
            ("EXPRESS", "é", "é"),
        ]:
            result = self.output(self.begin(definition, {"to": queue, "body": body}, type=kind))
            message = receive(queue)
            self.assertEqual((message["Body"], message["MessageAttributes"]), (sent, attributes))
            self.assertEqual(result["MessageId"], message["MessageId"])
            self.assertEqual(result["SdkHttpMetadata"]["HttpStatusCode"], 200)
        # The URL's host is not called.
        elsewhere = {"to": "http://127.0.0.1:1/123456789012/absent", "body": "x"}
        failed = self.ended(self.begin(definition, elsewhere))
        self.assertEqual(failed["error"], "SQS.QueueDoesNotExistException")

    def subscriber(self):
        queue = self.queue()
        shown = moto("sqs").get_queue_attributes(QueueUrl=queue, AttributeNames=["QueueArn"])
        return queue, shown["Attributes"]["QueueArn"]

    def test_sns(self):
        (queue, arn), topic = self.subscriber(), moto("sns").create_topic(Name="t")["TopicArn"]
        moto("sns").subscribe(TopicArn=topic, Protocol="sqs", Endpoint=arn)
        attributes = {"n": {"DataType": "Number", "StringValue": 7}}
        parameters = {"TopicArn": topic, "Message": {"a": 1}, "MessageAttributes": attributes}
        result = self.output(self.begin(call("sns:publish", parameters)))
        body = json.loads(receive(queue)["Body"])
        self.assertEqual((body["MessageId"], body["Message"]), (result["MessageId"], '{"a":1}'))
        self.assertEqual(body["MessageAttributes"]["n"]["Value"], "7")
        failed = self.begin(call("sns:publish", {"TopicArn": f"{topic}2", "Message": "x"}))
        self.assertEqual(self.ended(failed)["error"], "SNS.NotFoundException")

    def test_dynamodb(self):
        def item(operation, **parameters):
            return self.begin(
                call(f"dynamodb:{operation}Item", {"TableName": "orders", **parameters})
            )

        key = {"id": {"S": "a"}}
        failed = self.ended(item("get", Key=key))
        self.assertEqual(failed["error"], "DynamoDB.ResourceNotFoundException", failed)
        moto("dynamodb").create_table(
            TableName="orders",
            KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
            AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
            BillingMode="PAY_PER_REQUEST",
        )
        put = {"Item": {**key, "n": {"N": "1"}}, "ConditionExpression": "attribute_not_exists(id)"}
        self.output(item("put", **put))
        error = self.ended(item("put", **put))["error"]
        self.assertEqual(error, "DynamoDB.ConditionalCheckFailedException")
        error = self.ended(item("put", Item={"other": {"S": "a"}}))["error"]
        self.assertEqual(error, "DynamoDB.AmazonDynamoDBException")
        add = {"UpdateExpression": "ADD n :n", "ExpressionAttributeValues": {":n": {"N": "2"}}}
        updated = self.output(item("update", Key=key, ReturnValues="UPDATED_NEW", **add))
        self.assertEqual(updated["Attributes"], {"n": {"N": "3"}})
        self.assertEqual(self.output(item("get", Key=key))["Item"], {**key, "n": {"N": "3"}})
        self.output(item("delete", Key=key))
        self.assertNotIn("Item", self.output(item("get", Key=key)))

    def test_eventbridge(self):
        (queue, arn), events = self.subscriber(), moto("events")
        events.put_rule(Name="all", EventPattern='{"source": ["shop"]}')
        events.put_targets(Rule="all", Targets=[{"Id": "q", "Arn": arn}])
        entry = {"Source": "shop", "DetailType": "Paid", "Detail": {"a": 1}}
        execution = self.begin(call("events:putEvents", {"Entries": [entry]}))
        self.assertEqual(self.output(execution)["FailedEntryCount"], 0)
        event = json.loads(receive(queue)["Body"])
        self.assertEqual((event["detail"], event["resources"][-1]), ({"a": 1}, execution))
        failed = self.begin(call("events:putEvents", {"Entries": [{**entry, "Source": ""}]}))
        self.assertEqual(self.ended(failed)["error"], "EventBridge.FailedEntry")

    def test_a_child_is_started_awaited_and_stopped(self):
        def parent(pattern, child, given=None, **fields):
            parameters = {"StateMachineArn": child, "Input": given or {"a": 1}}
            return self.begin(call(f"states:startExecution{pattern}", parameters, **fields))

        echo = self.create(name="echo")
        self.assertEqual(self.output(self.output(parent("", echo))["ExecutionArn"]), {"a": 1})
        self.assertEqual(self.output(parent(".sync", echo))["Output"], '{"a":1}')
        express = self.create(name="express", type="EXPRESS")
        self.assertEqual(self.output(parent(".sync:2", express))["Output"], {"a": 1})
        failed = self.ended(parent(".sync", self.create(only(Type="Fail", Error="Bad"), "bad")))
        self.assertEqual(failed["error"], "States.TaskFailed")
        self.assertEqual(json.loads(failed["cause"])["Error"], "Bad")
        error = self.ended(parent("", f"{MACHINES}:absent"))["error"]
        self.assertEqual(error, "StepFunctions.StateMachineDoesNotExistException")

        pause = self.create(PAUSE, name="pause")
        self.assertEqual(
            self.ended(parent(".sync", pause, 999, TimeoutSeconds=2))["error"], "States.Timeout"
        )
        (child,) = self.api.list_executions(stateMachineArn=pause)["executions"]
        self.assertEqual(self.ended(child["executionArn"])["status"], "ABORTED")

    def test_a_map_takes_large_results_and_stops_its_children_when_it_fails(self):
        def each(child, items):
            parameters = {"StateMachineArn": child, "Input.$": "$"}
            task = json.loads(call("states:startExecution.sync:2", parameters, ResultPath=None))
            state = {"Type": "Map", "ItemProcessor": task, "End": True}
            return self.begin(json.dumps({"StartAt": "M", "States": {"M": state}}), items)

        code = {"code": "result = 'x' * 5_000_000"}
        large = self.create(
            only(Type="Task", Resource="rewind", Parameters=code, End=True), "large"
        )
        self.assertEqual(self.output(each(large, [0] * 6)), [0] * 6)
        pause = self.create(PAUSE, name="pause")
        self.assertEqual(self.ended(each(pause, [999] * 20 + [-1]))["status"], "FAILED")
        for child in self.api.list_executions(stateMachineArn=pause)["executions"]:
            self.assertIn(self.ended(child["executionArn"])["status"], ["ABORTED", "FAILED"])

    def test_any_other_resource_is_refused_by_name(self):
        for resource in [
            "ecs:runTask.sync",
            "aws-sdk:s3:getObject",
            "dynamodb:query",
            "http:invoke",
        ]:
            message = self.refused("InvalidDefinition", self.create, definition=call(resource, {}))
            self.assertIn(resource, message)


class Versions(Standard):
    def test_versions_keep_their_definitions_and_aliases_route_to_them(self):
        def route(*weights):
            pairs = zip([first, second], weights, strict=False)
            return [{"stateMachineVersionArn": arn, "weight": weight} for arn, weight in pairs]

        def saying(word):
            return only(Type="Pass", Result=word, End=True)

        arn, publish = (
            self.create(saying("one"), publish=True),
            self.api.publish_state_machine_version,
        )
        first = publish(stateMachineArn=arn)["stateMachineVersionArn"]
        fields = {"stateMachineArn": arn, "publish": True, "versionDescription": "new"}
        second = self.api.update_state_machine(definition=saying("two"), **fields)[
            "stateMachineVersionArn"
        ]
        self.assertEqual([first, second], [f"{arn}:1", f"{arn}:2"])
        self.api.update_state_machine(stateMachineArn=arn, definition=saying("three"))
        self.refused("ConflictException", publish, stateMachineArn=arn, revisionId="stale")
        self.assertEqual(
            [self.output(self.start(it)) for it in [first, second, arn]], ["one", "two", "three"]
        )
        shown = self.api.describe_state_machine(stateMachineArn=second)
        self.assertEqual((shown["definition"], shown["description"]), (saying("two"), "new"))
        listed = self.api.list_state_machine_versions(stateMachineArn=arn, maxResults=1)
        self.assertEqual(listed["stateMachineVersions"][0]["stateMachineVersionArn"], second)

        create = self.api.create_state_machine_alias
        self.refused("ValidationException", create, name="live", routingConfiguration=route(50, 40))
        self.refused("InvalidName", create, name="7", routingConfiguration=route(100))
        alias = create(name="live", routingConfiguration=route(50, 50))["stateMachineAliasArn"]
        self.refused("ConflictException", create, name="live", routingConfiguration=route(100))
        started = [self.start(alias) for _ in range(30)]
        self.assertEqual({self.output(it) for it in started}, {"one", "two"})
        self.assertEqual(self.ended(started[0])["stateMachineAliasArn"], alias)
        self.assertEqual(len(self.api.list_executions(stateMachineArn=alias)["executions"]), 30)
        delete = self.api.delete_state_machine_version
        self.refused("ConflictException", delete, stateMachineVersionArn=second)
        self.api.update_state_machine_alias(
            stateMachineAliasArn=alias, routingConfiguration=route(100)
        )
        delete(stateMachineVersionArn=second)
        self.refused("StateMachineDoesNotExist", self.start, machine=second)
        self.assertEqual(publish(stateMachineArn=arn)["stateMachineVersionArn"], f"{arn}:3")
        (listed,) = self.api.list_state_machine_aliases(stateMachineArn=first)[
            "stateMachineAliases"
        ]
        self.api.delete_state_machine_alias(stateMachineAliasArn=listed["stateMachineAliasArn"])
        self.refused(
            "ResourceNotFound", self.api.describe_state_machine_alias, stateMachineAliasArn=alias
        )


class Redrives(Standard):
    def test_a_redrive_goes_on_from_the_failed_task(self):
        code = {"code": "result = 1 // event['n']", "n.$": "$$.Execution.RedriveCount"}
        states = {
            "A": {"Type": "Pass", "Next": "B"},
            "B": {"Type": "Task", "Resource": "rewind", "Parameters": code, "End": True},
        }
        execution = self.begin(json.dumps({"StartAt": "A", "States": states}))
        self.assertEqual(self.ended(execution)["redriveStatus"], "REDRIVABLE")
        dates = [self.api.redrive_execution(executionArn=execution, clientToken="t") for _ in "ab"]
        self.assertEqual(dates[0]["redriveDate"], dates[1]["redriveDate"])
        self.assertEqual((self.output(execution), self.ended(execution)["redriveCount"]), (1, 1))
        self.assertRegex(
            self.types(execution), "^PassStateExited [^P]* ExecutionFailed ExecutionRedriven [^P]*$"
        )
        events = self.events(execution)
        self.assertEqual([it["id"] for it in events], list(range(1, len(events) + 1)))
        self.refused("ExecutionNotRedrivable", self.api.redrive_execution, executionArn=execution)
        machine = self.ended(execution)["stateMachineArn"]
        listed = self.api.list_executions(stateMachineArn=machine, redriveFilter="NOT_REDRIVEN")
        self.assertEqual(listed["executions"], [])

    def test_an_execution_times_out_while_it_waits_and_has_its_time_again(self):
        execution = self.begin(json.dumps({**json.loads(PAUSE), "TimeoutSeconds": 1}), 999)
        self.assertEqual(self.ended(execution)["status"], "TIMED_OUT")
        redriven = self.api.redrive_execution(executionArn=execution)["redriveDate"]
        self.assertGreater((self.ended(execution)["stopDate"] - redriven).total_seconds(), 0.99)

    def test_a_long_history_is_whole_and_has_its_data(self):
        each = json.loads(only(Type="Task", Resource="rewind", End=True))
        state = {"Type": "Map", "ItemProcessor": each, "MaxConcurrency": 1, "End": True}
        items = [{"code": f"result = {number} #{'x' * 20000}"} for number in range(120)]
        execution = self.begin(json.dumps({"StartAt": "M", "States": {"M": state}}), items)
        self.assertEqual(self.output(execution), list(range(120)))
        events = self.events(execution)
        self.assertEqual([it["id"] for it in events], list(range(1, 120 * 7 + 7)))
        scheduled = [it.get("lambdaFunctionScheduledEventDetails") for it in events]
        self.assertEqual([json.loads(it["input"]) for it in scheduled if it], items)
        fields = {"executionArn": execution, "reverseOrder": True}
        self.assertEqual(self.pages("get_execution_history", "events", 300, **fields), events[::-1])


class Trials(Standard):
    def trial(self, state, **fields):
        return self.api.test_state(definition=json.dumps(state), roleArn=ROLE, **fields)

    def test_a_state_runs_alone_and_shows_its_stages(self):
        state = {
            "Type": "Task",
            "Resource": "rewind",
            "InputPath": "$.in",
            "Parameters": {"code.$": "$code", "n.$": "$"},
            "ResultPath": "$.out",
            "Next": "Later",
        }
        variables = json.dumps({"code": "result = event['n'] + 1"})
        ran = self.trial(state, input='{"in":1}', variables=variables, inspectionLevel="DEBUG")
        self.assertEqual(
            [ran[it] for it in ["status", "nextState", "output"]],
            ["SUCCEEDED", "Later", '{"in":1,"out":2}'],
        )
        self.assertEqual(
            [ran["inspectionData"][it] for it in ["afterInputPath", "result"]], ["1", "2"]
        )
        self.assertEqual(self.trial(state)["error"], "States.Runtime")
        self.refused("InvalidDefinition", self.trial, state={"Type": "Pass"})

    def test_a_mock_stands_in_for_a_task(self):
        state = json.loads(call("sns:publish.waitForTaskToken", {"Message": "x"}))["States"]["Only"]
        state["Retry"] = [{"ErrorEquals": ["Busy"], "IntervalSeconds": 5, "MaxAttempts": 2}]
        state["Catch"] = [{"ErrorEquals": ["States.ALL"], "Next": "Sorry"}]
        self.refused("ValidationException", self.trial, state=state)
        self.assertEqual(self.trial(state, mock={"result": "[7]"})["output"], "[7]")
        busy = {"mock": {"errorOutput": {"error": "Busy"}}, "inspectionLevel": "DEBUG"}
        retried = self.trial(state, stateConfiguration={"retrierRetryCount": 1}, **busy)
        self.assertEqual(retried["status"], "RETRIABLE")
        self.assertEqual(
            retried["inspectionData"]["errorDetails"]["retryBackoffIntervalSeconds"], 10
        )
        caught = self.trial(state, stateConfiguration={"retrierRetryCount": 2}, **busy)
        self.assertEqual((caught["status"], caught["nextState"]), ("CAUGHT_ERROR", "Sorry"))
        self.assertEqual(self.trial(json.loads(ECHO), stateName="Only", input="3")["output"], "3")


class Tenants(Case):
    def test_tokens_activities_and_roles_are_one_tenants(self):
        keys = json.loads(os.environ["KEYS"])
        ann, bob = (
            connect(keys[it]["AccessKeyId"], keys[it]["SecretAccessKey"]) for it in ["ann", "bob"]
        )
        queue = moto("sqs").create_queue(QueueName="tenants")["QueueUrl"]
        parameters = {"QueueUrl": queue, "MessageBody.$": "$$.Task.Token"}
        definition = call("sqs:sendMessage.waitForTaskToken", parameters)
        role = "arn:aws:iam::123456789012:role/mapped"
        for api in [bob, ann]:
            arn = api.create_state_machine(name="own", definition=definition, roleArn=role)[
                "stateMachineArn"
            ]
        self.assertEqual(
            bob.start_sync_execution(stateMachineArn=arn)["error"], "States.Permissions"
        )
        ann.start_execution(stateMachineArn=arn)
        token = receive(queue)["Body"]
        self.refused("InvalidToken", bob.send_task_success, taskToken=token, output="1")
        ann.send_task_success(taskToken=token, output="1")

        activity = ann.create_activity(name="own")["activityArn"]
        self.refused("ActivityDoesNotExist", bob.get_activity_task, activityArn=activity)
        self.refused("InvalidArn", bob.get_activity_task, activityArn=f"{activity}+ann")
        child = call("states:startExecution", {"StateMachineArn": f"{arn}+ann"})
        bob.update_state_machine(stateMachineArn=arn, definition=child)
        self.assertIn("DoesNotExist", bob.start_sync_execution(stateMachineArn=arn)["error"])


if __name__ == "__main__":
    unittest.main()

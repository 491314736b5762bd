"""Schedules on one host. To stand for an outage or a jump of the clock, a test edits the record."""

import contextlib
import json
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from harness import ROLE, Case, create_witness, daemon, fcfaas, main, metric, order, until

TIME = '"<aws.scheduler.scheduled-time>"'
STATE = Path(os.environ["STATE"])


def text(time):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ")


def now():
    return datetime.now(UTC).replace(microsecond=0)


@contextlib.contextmanager
def while_killed(name):
    """Gives the stored record of a schedule to be changed."""
    path = STATE / f"schedules/07-default-{name}.json"
    until(lambda: json.loads(path.read_text())["value"]["firing"] is None)
    until(lambda: json.loads(fcfaas("events", "job", "--json")) == [])
    order("kill")
    stored = json.loads(path.read_text())
    yield stored["value"]
    path.write_text(json.dumps(stored))
    order("start")


class Ticks(Case):
    @classmethod
    def setUpClass(cls):
        cls.job = create_witness("job")

    def create(self, name, expression, target=None, **fields):
        target = {"Arn": self.job, "RoleArn": ROLE, **(target or {})}
        self.addCleanup(lambda: fcfaas("schedule", "delete", name))
        made = daemon("scheduler").create_schedule(
            Name=name,
            ScheduleExpression=expression,
            FlexibleTimeWindow={"Mode": "OFF"},
            Target=target,
            **fields,
        )
        return made["ScheduleArn"]

    def test_a_single_tick_fires_at_its_time_in_its_zone_and_never_again(self):
        time = now() + timedelta(seconds=3)
        local = time.astimezone(ZoneInfo("Asia/Kathmandu")).strftime("at(%Y-%m-%dT%H:%M:%S)")
        arn = self.create("once", local, ScheduleExpressionTimezone="Asia/Kathmandu")
        call = self.call().answer()
        self.assertGreaterEqual(now(), time)
        found = [call.event[it] for it in ["source", "time", "resources", "id"]]
        self.assertEqual(found, ["aws.scheduler", text(time), [arn], call.request_id])
        fcfaas("schedule", "pause", "once")
        fcfaas("schedule", "resume", "once")
        self.assertNoCall()

    def test_ticks_of_an_outage_fire_once_each_unless_they_are_too_old(self):
        dead = self.queue()
        target = {
            "Input": TIME,
            "DeadLetterConfig": {"Arn": dead.arn},
            "RetryPolicy": {"MaximumEventAgeInSeconds": 9000},
        }
        self.create("hourly", "rate(1 hour)", target)
        first = datetime.fromisoformat(self.call().answer().event)
        with while_killed("hourly") as record:
            record["timed"] = record["done_until"] = text(first - timedelta(hours=6))
        late = [self.call().answer().event for _ in range(3)]
        self.assertCountEqual(late, [text(first - timedelta(hours=it)) for it in range(3)])
        letter = dead.take()
        self.assertEqual(json.loads(letter["Body"]), text(first - timedelta(hours=5)))
        self.assertIn("maximum age", letter["MessageAttributes"]["ERROR_MESSAGE"]["StringValue"])
        self.assertEqual(metric("schedule_ticks_total", "hourly", "missed"), 1)
        # The clock has gone back by three hours, over ticks that have fired.
        with while_killed("hourly") as record:
            record["timed"] = text(first - timedelta(hours=2))
            record["done_until"] = text(first + timedelta(hours=3))
        self.assertNoCall()
        [shown] = json.loads(fcfaas("schedule", "list", "--json"))
        self.assertEqual(shown["next_tick"], text(first + timedelta(hours=4)))

    def test_a_claimed_tick_fires_once_whether_or_not_its_event_was_stored(self):
        self.create("claimed", "rate(1 day)", {"Input": '"made"'})
        self.call().answer()
        function = json.loads((STATE / "functions/job.json").read_text())["value"]
        for event in ["made", "stored"]:
            with while_killed("claimed") as record:
                tick = now()
                record["firing"] = {
                    "id": event,
                    "tick": text(tick),
                    "session": None,
                    "target": record["target"],
                }
                stored = {
                    "request_id": event,
                    "function": "job",
                    "function_id": function["id"],
                    "event": '"stored"',
                    "depth": 0,
                    "received": text(tick),
                    "due": text(tick),
                    "attempts": 0,
                    "schedule": "07-default-claimed",
                }
                if event == "stored":
                    path = STATE / f"events/{int(tick.timestamp()) * 10**6:020}-{event}.json"
                    path.write_text(json.dumps({"blobs": [], "value": stored}))
            self.assertEqual(self.call().answer().event, event)
            self.assertNoCall()

    def test_the_command_schedules_a_workflow(self):
        states = daemon("stepfunctions")
        definition = {
            "StartAt": "a",
            "States": {"a": {"Type": "Task", "Resource": self.job, "End": True}},
        }
        machine = states.create_state_machine(
            name="flow", definition=json.dumps(definition), roleArn=ROLE
        )
        said = fcfaas(
            "schedule",
            "set",
            "flow",
            "cron(0 3 1 1 ? 2199)",
            "--workflow=flow",
            "--time-zone=Asia/Tokyo",
        )
        self.assertEqual(said, "flow next fires at 2198-12-31T18:00:00Z")
        fcfaas("schedule", "set", "flow", "rate(1 day)", "--workflow=flow", '--data={"a": 1}')
        self.addCleanup(fcfaas, "schedule", "delete", "flow")
        self.assertEqual(self.call().answer().event, {"a": 1})
        fcfaas("schedule", "set", "rule", "rate(1 day)", "--function=job", "--as-rule")
        self.addCleanup(fcfaas, "schedule", "delete", "rule")
        call = self.call().answer()
        self.assertEqual([call.event["id"], call.event["detail"]], [call.request_id, {}])
        wanted = {"stateMachineArn": machine["stateMachineArn"], "statusFilter": "SUCCEEDED"}
        self.assertEqual(len(until(lambda: states.list_executions(**wanted)["executions"])), 1)

    def test_a_missing_target_is_reported(self):
        self.create("astray", "rate(1 day)", {"Arn": self.job + "x"})
        until(lambda: metric("schedule_failing", "astray"))
        self.assertIn("Function not found", fcfaas("schedule", "list"))
        words = ["schedule", "set", "typo", "rate(1 day)", "--function=jobx"]
        self.assertIn("Function not found", fcfaas(*words, status=2))


if __name__ == "__main__":
    main()

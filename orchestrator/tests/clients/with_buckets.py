"""The example that handles a bucket's notifications, behind moto's S3 and SQS and behind MinIO."""

import base64
import json
import os
import subprocess
import tempfile
import unittest
import urllib.error
import urllib.request

import boto3
from harness import Case, fcfaas, main, moto, until

KEY = "photos/a cat+é.txt"


def post(url, body, authorization):
    request = urllib.request.Request(url, body.encode(), {"Authorization": authorization})
    try:
        return urllib.request.urlopen(request).status
    except urllib.error.HTTPError as refusal:
        return refusal.code


class Notifications(Case):
    def deploy(self, name, port):
        variables = [
            f"--env=AWS_ENDPOINT_URL_S3=http://host.fcfaas.internal:{port}",
            "--env=AWS_ACCESS_KEY_ID=dummy",
            "--env=AWS_SECRET_ACCESS_KEY=dummydummy",
        ]
        folder = os.environ["EXAMPLES"] + "bucket-checksums"
        fcfaas(
            "deploy",
            name,
            folder,
            "--timeout=300",
            "--memory=256",
            f"--network=host:{port}",
            *variables,
        )

    def assert_summed(self, s3):
        s3.put_object(Bucket="uploads", Key=KEY, Body=b"abc")
        until(lambda: s3.list_objects_v2(Bucket="uploads", Prefix="checksums/").get("Contents"))
        found = s3.get_object(Bucket="uploads", Key=f"checksums/{KEY}")["Body"].read()
        self.assertRegex(found, b"^ba7816bf8f01cfea")

    def notify(self, s3, arn):
        rule = {"Key": {"FilterRules": [{"Name": "prefix", "Value": "photos/"}]}}
        queues = [{"QueueArn": arn, "Events": ["s3:ObjectCreated:*"], "Filter": rule}]
        s3.put_bucket_notification_configuration(
            Bucket="uploads", NotificationConfiguration={"QueueConfigurations": queues}
        )

    def test_through_a_queue(self):
        s3, queue = moto("s3"), self.queue()
        s3.create_bucket(
            Bucket="uploads", CreateBucketConfiguration={"LocationConstraint": "eu-west-1"}
        )
        self.deploy("queued", 5000)
        fcfaas("queue", "add", "queued", queue.arn, "--unwrap")
        self.notify(s3, queue.arn)
        self.assert_summed(s3)
        # S3's test message is gone too, and failed nothing.
        until(lambda: len(queue) == 0)
        self.assertRegex(fcfaas("queue", "list"), "OK$")

    def test_a_webhook_takes_only_its_latest_token_and_only_notifications(self):
        fcfaas("deploy", "hooked", os.environ["EXAMPLES"] + "hello")
        old, new = (json.loads(fcfaas("webhook", "hooked", "--json")) for _ in range(2))
        url, bearer = new["url"], f"Bearer {new['token']}"
        basic = "Basic " + base64.b64encode(f"any:{new['token']}".encode()).decode()
        one = json.dumps({"Records": [{"eventName": "s3:ObjectCreated:Put", "s3": 1}]})
        for wanted, request in [
            (403, (url, one, f"Bearer {old['token']}")),
            (403, (url, one, "")),
            (403, (url + ":live", one, bearer)),
            (400, (url, '{"name": "you"}', bearer)),
            (200, (url, one, bearer)),
            (200, (url, one, basic)),
        ]:
            self.assertEqual(post(*request), wanted, request)
        until(lambda: fcfaas("logs", "hooked").count("REPORT") == 2)
        fcfaas("deploy", "hooked", os.environ["EXAMPLES"] + "hello", "--memory=256")
        self.assertEqual(post(url, one, bearer), 200)
        fcfaas("webhook", "hooked", "--delete")
        self.assertEqual(post(url, one, bearer), 403)

    @unittest.skipUnless(os.environ["MINIO"], "it needs MinIO")
    def test_from_minio(self):
        self.deploy("checksums", 9000)
        webhook = json.loads(fcfaas("webhook", "checksums", "--json"))
        folder = self.enterContext(tempfile.TemporaryDirectory())
        settings = {
            "MINIO_ROOT_USER": "dummy",
            "MINIO_ROOT_PASSWORD": "dummydummy",
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_NOTIFY_WEBHOOK_ENABLE_FCFAAS": "on",
            "MINIO_NOTIFY_WEBHOOK_ENDPOINT_FCFAAS": webhook["url"],
            "MINIO_NOTIFY_WEBHOOK_AUTH_TOKEN_FCFAAS": webhook["token"],
            "MINIO_NOTIFY_WEBHOOK_QUEUE_DIR_FCFAAS": f"{folder}/unsent",
            "HOME": folder,
            "PATH": os.environ["PATH"],
        }
        words = [
            os.environ["MINIO"] + "/bin/minio",
            "server",
            "--address=127.0.0.1:9000",
            f"{folder}/data",
        ]
        server = subprocess.Popen(words, env=settings, stdin=subprocess.DEVNULL, stdout=2)
        self.addCleanup(server.wait)
        self.addCleanup(server.kill)
        until(
            lambda: subprocess.run(
                ["curl", "-sf", "127.0.0.1:9000/minio/health/cluster"]
            ).returncode
            == 0
        )
        s3 = boto3.Session("dummy", "dummydummy").client("s3", endpoint_url="http://127.0.0.1:9000")
        s3.create_bucket(Bucket="uploads")
        self.notify(s3, "arn:minio:sqs::FCFAAS:webhook")
        self.assert_summed(s3)


if __name__ == "__main__":
    main()

"""Tries signatures on a daemon with keys, where ann has the function `private`."""

import io
import json
import os
import ssl
import unittest
import urllib.error
import urllib.request
import zipfile
from datetime import datetime, timedelta, timezone
from unittest import mock

import boto3
from botocore.auth import SigV4Auth, SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials

ENDPOINT = os.environ["FCFAAS_ENDPOINT"]
TLS = ssl.create_default_context(cafile=os.environ["AWS_CA_BUNDLE"])
KEYS = {
    name: (key["AccessKeyId"], key["SecretAccessKey"])
    for name, key in json.loads(os.environ["KEYS"]).items()
}
INVOKE = f"{ENDPOINT}/2015-03-31/functions/private%3A%24LATEST/invocations"
EVENT = b'{"code": "result = 1"}'


def client(name):
    session = boto3.Session(*KEYS[name])
    return session.client("lambda", endpoint_url=ENDPOINT, config=Config(read_timeout=600))


def signed(key, url=INVOKE, body=EVENT, age=0, signer=SigV4Auth, **options):
    request = AWSRequest("POST" if body else "GET", url, data=body)
    then = datetime.now(timezone.utc) - timedelta(seconds=age)
    with mock.patch("botocore.auth.get_current_datetime", return_value=then):
        signer(Credentials(*key), "lambda", "eu-west-1", **options).add_auth(request)
    return urllib.request.Request(request.url, body, dict(request.headers))


def outcome(request):
    """The body, or the kind of refusal."""
    try:
        return urllib.request.urlopen(request, context=TLS).read().decode()
    except urllib.error.HTTPError as refusal:
        return refusal.headers["x-amzn-errortype"] or refusal.code


class Keys(unittest.TestCase):
    def test_only_a_right_and_recent_signature_passes(self):
        ann = KEYS["ann"]
        altered, redirected = signed(ann), signed(ann)
        altered.data = EVENT.replace(b"1", b"2")
        redirected.full_url = INVOKE.replace("private", "caller")
        presigned = {"url": f"{ENDPOINT}/2015-03-31/functions?MaxItems=1", "body": None}
        presigned.update(signer=SigV4QueryAuth, expires=600)
        for request, expected in [
            (signed(ann), "1"),
            (signed(ann, age=200), "1"),
            (signed(ann, age=400), "InvalidSignature"),
            (signed(ann, age=-400), "InvalidSignature"),
            (signed(ann, age=400, **presigned), '{"Functions"'),
            (signed(ann, age=700, **presigned), "InvalidSignature"),
            (signed((ann[0], KEYS["bob"][1])), "InvalidSignature"),
            (altered, "InvalidSignature"),
            (redirected, "InvalidSignature"),
            (signed(KEYS["revoked"]), "UnrecognizedClient"),
            (signed(("dummy", "dummy")), "UnrecognizedClient"),
            (signed(KEYS["bob"]), "ResourceNotFound"),
            (urllib.request.Request(INVOKE, EVENT), "MissingAuthenticationToken"),
            (f"{ENDPOINT}/metrics", "MissingAuthenticationToken"),
            (f"{ENDPOINT}/healthz", "ok"),
        ]:
            self.assertEqual(outcome(request)[: len(expected)], expected)

    def test_a_tenant_reads_nothing_of_another(self):
        ann, bob = client("ann"), client("bob")
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as files:
            files.writestr("app.py", "handler = lambda event, _: event['requestContext']")
        code = {"ZipFile": archive.getvalue()}
        layer = ann.publish_layer_version(LayerName="mine", Content=code)["LayerVersionArn"]
        arn = ann.get_function(FunctionName="private")["Configuration"]["FunctionArn"]
        location = ann.get_function(FunctionName="private")["Code"]["Location"]
        self.assertEqual(urllib.request.urlopen(location, context=TLS).read(2), b"PK")
        missing = bob.exceptions.ResourceNotFoundException
        self.assertRaises(missing, bob.get_function, FunctionName=arn)
        self.assertRaises(missing, bob.list_tags, Resource=arn)
        self.assertRaises(missing, bob.update_function_code, FunctionName=arn, **code)
        self.assertRaises(missing, bob.get_layer_version_by_arn, Arn=layer)
        self.assertEqual(bob.list_layers()["Layers"], [])
        self.assertEqual(
            [it["FunctionName"] for it in bob.list_functions()["Functions"]], ["caller"]
        )
        for path, seen in [("fcfaas/v1/functions/private/code", "PK"), ("metrics", '"private')]:
            for name in ["ann", "bob"]:
                request = signed(KEYS[name], f"{ENDPOINT}/{path}", None)
                try:
                    body = urllib.request.urlopen(request, context=TLS).read()
                except urllib.error.HTTPError:
                    body = b""
                self.assertEqual(seen.encode() in body, name == "ann", path)

        # The name is free for bob, and his URL is his alone.
        bob.create_function(FunctionName="own", Role="any", Code=code, Timeout=180)
        ann.create_function(FunctionName="own", Role="any", Code=code, Timeout=180)
        url = bob.create_function_url_config(FunctionName="own", AuthType="AWS_IAM")["FunctionUrl"]
        context = json.loads(outcome(signed(KEYS["bob"], f"{url}a%20b?c=d")))
        self.assertEqual(context["authorizer"]["iam"]["accessKey"], KEYS["bob"][0])
        self.assertEqual(outcome(signed(KEYS["ann"], url)), "AccessDeniedException")
        self.assertEqual(outcome(url), "MissingAuthenticationTokenException")


if __name__ == "__main__":
    unittest.main()

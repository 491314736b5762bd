"""Deploys code from S3 and from registries to the daemon at FCFAAS_ENDPOINT.

RUNTIME is the folder of a custom runtime that counts requests. GIVEN is JSON: the keys for
`Tenants`, or the folder of `OpenTofu`. The daemon's settings are in conformance/sources.rs.
"""

import hashlib
import io
import json
import os
import shutil
import subprocess
import unittest
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import boto3
import code_servers
from botocore.config import Config
from code_servers import OPEN, WITH_PASSWORD, WITH_TOKENS, Json, layer_of, push_image, push_manifest
from with_step_functions import CONFIG, ENDPOINT, Case

GIVEN = json.loads(os.environ["GIVEN"])
COUNTER = Path(os.environ["RUNTIME"], "bootstrap").read_bytes()
PROGRAM = layer_of({"app/count": COUNTER})
ROLES = "arn:aws:iam::123456789012:role/"

s3 = boto3.client("s3", "us-east-1", endpoint_url=code_servers.S3)


def setUpModule() -> None:
    code_servers.start()
    s3.create_bucket(Bucket="code")
    s3.put_bucket_versioning(Bucket="code", VersioningConfiguration={"Status": "Enabled"})


def connect(*key: str) -> Any:
    config = CONFIG.merge(Config(parameter_validation=False))
    return boto3.Session(*key).client("lambda", endpoint_url=ENDPOINT, config=config)


def put(key: str, files: dict[str, str | bytes]) -> Json:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path, content in files.items():
            archive.writestr(path, content)
    version = s3.put_object(Bucket="code", Key=key, Body=packed.getvalue())["VersionId"]
    return {"S3Bucket": "code", "S3Key": key, "S3ObjectVersion": version}


def returning(expression: str) -> dict[str, str | bytes]:
    return {"app.py": f"def handler(event, context):\n    return {expression}"}


class Functions(Case):
    api = connect()

    def create(self, source: Json, **fields: Any) -> Json:
        fields = {"Role": ROLES + "any", "Timeout": 180, **fields}
        made = self.api.create_function(FunctionName="f", Code=source, **fields)
        self.addCleanup(self.api.delete_function, FunctionName="f")
        return made

    def result(self, name: str = "f") -> Any:
        waiter = self.api.get_waiter("function_updated_v2")
        waiter.wait(FunctionName=name, WaiterConfig={"Delay": 0.1, "MaxAttempts": 6000})
        return json.load(self.api.invoke(FunctionName=name)["Payload"])

    def rejected(self, cause: str, call: Callable[..., Any], **fields: Any) -> None:
        self.assertIn(cause, self.refused("InvalidParameterValueException", call, **fields))


class Zips(Functions):
    def test_a_function_and_its_layer_are_copies_of_the_named_versions(self) -> None:
        key = "builds/a b+é?.zip"
        first = put(key, returning("__import__('shared').word"))
        put(key, returning("'latest'"))
        shared = put("layer.zip", {"python/shared.py": "word = 'first'"})
        layer = self.api.publish_layer_version(LayerName="shared", Content=shared)
        self.create(first, Layers=[layer["LayerVersionArn"]])
        s3.delete_object(Bucket="code", Key=key, VersionId=first["S3ObjectVersion"])
        self.assertEqual(self.result(), "first")
        self.api.update_function_code(FunctionName="f", S3Bucket="code", S3Key=key)
        self.assertEqual(self.result(), "latest")

    def test_an_upload_to_the_daemon_is_refused_in_s3s_protocol(self) -> None:
        astray = boto3.client("s3", endpoint_url=ENDPOINT, config=CONFIG).put_object
        fields = {"Bucket": "code", "Key": "a.zip", "Body": bytes(4 << 20)}
        self.assertIn("S3", self.refused("UnsupportedOperationException", astray, **fields))

    def test_a_zip_may_be_larger_than_an_upload(self) -> None:
        large = put("large.zip", {"data": bytes(51 << 20)})
        layer = self.api.publish_layer_version(LayerName="large", Content=large)
        self.api.delete_layer_version(LayerName="large", VersionNumber=layer["Version"])
        self.assertGreater(layer["Content"]["CodeSize"], 51 << 20)

    def test_what_cannot_be_used_is_refused_with_its_cause(self) -> None:
        good = put("good.zip", returning("1"))
        s3.put_object(Bucket="code", Key="image.tar.gz", Body=PROGRAM)
        for cause, code in [
            ("S3 Error Code: NoSuchKey", {"S3Bucket": "code", "S3Key": "absent"}),
            ("S3 Error Code: NoSuchBucket", {**good, "S3Bucket": "absent"}),
            ("S3 Error Code: NoSuchVersion", {**good, "S3ObjectVersion": "absent"}),
            ("limit of 262144000", {"S3Bucket": "code", "S3Key": "huge.zip"}),
            ("not a zip", {"S3Bucket": "code", "S3Key": "image.tar.gz"}),
            ("`..`", {**good, "S3Key": "../other/a.zip"}),
            ("in one way", {**good, "ZipFile": b"PK"}),
            ("SourceKMSKeyArn", {**good, "SourceKMSKeyArn": "arn:aws:kms:eu-west-1:1:key/a"}),
            ("S3ObjectStorageMode", {**good, "S3ObjectStorageMode": "REFERENCE"}),
        ]:
            self.rejected(cause, self.create, source=code)
        self.rejected("PackageType", self.create, source=good, PackageType="Image")
        extension = put("agent.zip", {"extensions/agent": "#!/bin/sh"})
        publish = self.api.publish_layer_version
        self.rejected("/opt/extensions/agent", publish, LayerName="agent", Content=extension)


class Images(Functions):
    def test_a_tag_is_resolved_once_to_the_x86_image(self) -> None:
        arm = push_image("app:arm", layer_of({"app/count": b"no"}), architecture="arm64")
        filler = layer_of({"etc/filler": b""})
        x86 = push_image("app:x86", filler, PROGRAM, filler)
        push_manifest("app:live", "index.v1+json", manifests=[arm, x86])
        uri = f"{WITH_TOKENS}/app:live"
        made = self.create({"ImageUri": uri}, PackageType="Image", Publish=True)
        self.assertEqual(f"sha256:{made['CodeSha256']}", x86["digest"])
        self.assertEqual([self.result(), self.result()], [1, 1])

        newer = push_image("app:live", PROGRAM)
        pinned = f"{WITH_PASSWORD}/app@{newer['digest']}"
        self.api.update_function_code(FunctionName="f", ImageUri=pinned)
        self.assertEqual(self.result(), 1)
        for name, given, resolved in [
            ("f:1", uri, f"{WITH_TOKENS}/app@{x86['digest']}"),
            ("f", pinned, pinned),
        ]:
            shown = {"RepositoryType": "ECR", "ImageUri": given, "ResolvedImageUri": resolved}
            self.assertEqual(self.api.get_function(FunctionName=name)["Code"], shown)
        zipped = put("good.zip", returning("1"))
        self.rejected("PackageType", self.api.update_function_code, FunctionName="f", **zipped)

    def test_what_cannot_be_used_is_refused_with_its_cause(self) -> None:
        arm = push_image("bad:arm", PROGRAM, architecture="arm64")
        push_manifest("bad:index", "index.v1+json", manifests=[arm])
        push_image("bad:extension", PROGRAM, layer_of({"opt/extensions/agent": b""}))
        for tag, size in [("huge", 2**63 - 1), ("roomy", 1500 << 20), ("long", 9)]:
            push_image(f"bad:{tag}", PROGRAM, size=size)
        foreign = {
            "mediaType": "application/vnd.oci.image.layer.nondistributable.v1.tar+gzip",
            "digest": f"sha256:{'0' * 64}",
            "urls": [f"{code_servers.S3}/elsewhere"],
        }
        push_image("bad:foreign", PROGRAM, **foreign)
        for tag, cause in [
            ("absent", "manifest unknown"),
            ("arm", "linux/arm64"),
            ("index", "--platform linux/amd64"),
            ("extension", "/opt/extensions/agent"),
            ("huge", "limit of 2147483648"),
            ("roomy", "budget"),
            ("long", "more than its stated 9 bytes"),
            ("foreign", "blob unknown"),
        ]:
            self.rejected(cause, self.create, source={"ImageUri": f"{OPEN}/bad:{tag}"})
        self.rejected(
            "[[registries]]", self.create, source={"ImageUri": "127.0.0.1:5000/elsewhere"}
        )
        self.assertEqual([it for it in code_servers.seen if "elsewhere" in it.path], [])

    def test_a_changed_blob_or_an_unknown_certificate_fails(self) -> None:
        layer = layer_of({"app/count": COUNTER, "own": b""})
        push_image("untrusted:1", layer)
        self.refused(
            "ServiceException", self.create, source={"ImageUri": f"{WITH_TOKENS}/untrusted:1"}
        )
        [stored] = Path("registry").glob(f"**/{hashlib.sha256(layer).hexdigest()}/data")
        stored.write_bytes(layer[::-1])
        self.refused("ServiceException", self.create, source={"ImageUri": f"{OPEN}/untrusted:1"})

    def test_a_replaced_password_is_used_at_once(self) -> None:
        push_image("private:1", PROGRAM)
        login = Path("login")
        self.addCleanup(login.write_text, login.read_text())
        login.write_text("puller:wrong")
        for registry in [WITH_TOKENS, WITH_PASSWORD]:
            self.rejected("credentials", self.create, source={"ImageUri": f"{registry}/private:1"})


class Tenants(Functions):
    def act_as(self, tenant: str) -> None:
        self.api = connect(GIVEN[tenant]["AccessKeyId"], GIVEN[tenant]["SecretAccessKey"])

    def test_s3_is_read_with_the_tenants_own_keys_or_not_at_all(self) -> None:
        code = put("good.zip", returning("1"))
        code_servers.seen.clear()
        self.act_as("bob")
        self.rejected("[[roles]]", self.create, source=code)
        self.rejected("fcfaas-deploy", self.api.publish_layer_version, LayerName="l", Content=code)
        self.create(code, Role=ROLES + "reader")
        self.api.update_function_code(FunctionName="f", DryRun=True, **code)
        self.act_as("ann")
        self.api.publish_layer_version(LayerName="l", Content=code)
        self.create(code, Role=ROLES + "reader")
        signers = [
            it.headers["Authorization"].split("=")[1].split("/")[0] for it in code_servers.seen
        ]
        self.assertEqual(signers, ["BOBS", "BOBS", "DEPLOYER", "DEPLOYER"])
        self.assertEqual({it.host for it in code_servers.seen}, {"localhost:5000"})

    def test_a_tenant_pulls_only_from_its_own_folder(self) -> None:
        push_image("ann/app:1", PROGRAM)
        push_image("annex/app:1", PROGRAM)
        self.act_as("bob")
        self.rejected("[[registries]]", self.create, source={"ImageUri": f"{OPEN}/ann/app:1"})
        self.act_as("ann")
        self.rejected("[[registries]]", self.create, source={"ImageUri": f"{OPEN}/annex/app:1"})
        self.create({"ImageUri": f"{OPEN}/ann/app:1"})
        self.assertEqual(self.result(), 1)


class OpenTofu(Functions):
    def tofu(self, *words: str) -> None:
        ran = subprocess.run([f"{GIVEN}/bin/tofu", *words, "-no-color"], capture_output=True)
        self.assertEqual(ran.returncode, 0, (ran.stdout + ran.stderr).decode())

    def test_it_applies_plans_empty_and_destroys(self) -> None:
        shutil.copy(Path(__file__).with_name("code_sources.tf"), "main.tf")
        self.tofu("init", f"-plugin-dir={GIVEN}/plugins")
        for edition, folder in [("one", "app"), ("two", "moved"), ("three", "app")]:
            source = put("app.zip", returning(f"['{edition}', __import__('shared').word]"))
            layer = put("layer.zip", {"python/shared.py": f"word = '{edition}'"})
            push_image(f"app:{edition}", PROGRAM, layer_of({f"{folder}/count": COUNTER}))
            variables = {
                "endpoint": ENDPOINT,
                "source_version": source["S3ObjectVersion"],
                "layer_version": layer["S3ObjectVersion"],
                "image": f"{WITH_TOKENS}/app:{edition}",
                "folders": [folder] if folder != "app" else [],
            }
            Path("terraform.tfvars.json").write_text(json.dumps(variables))
            self.tofu("apply", "-auto-approve")
            self.tofu("plan", "-detailed-exitcode")
            results = [self.result(it) for it in ["zipped", "image", "configured"]]
            self.assertEqual(results, [[edition, edition], 1, 1])
        self.tofu("destroy", "-auto-approve")
        self.assertEqual(self.api.list_functions()["Functions"], [])
        self.assertEqual(self.api.list_layers()["Layers"], [])


if __name__ == "__main__":
    unittest.main()

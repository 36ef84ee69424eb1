import gzip
import hashlib
import logging
import random

import pytest

from reconcile import DefinitionError
from reconcile.providers.s3 import MIB, S3
from reconcile.testing.proxy import HttpProxy

KEY = "exports/März 1+2%.csv"
SMALL = b"id,total\n1,10\n"
LARGE = random.Random(1).randbytes(11 * MIB)


def sha(content):
    return hashlib.sha256(content).hexdigest()


@pytest.fixture
def proxy(weed):
    with HttpProxy(weed.url, keep_host=True) as running:
        yield running


@pytest.fixture
def store(weed, proxy):
    return S3("files", **{**weed.bucket(), "endpoint": proxy.url}, part_size=5 * MIB)


@pytest.fixture
def upload(run, store):
    def upload(content, key=KEY, tenant="acme", **options):
        def send(call):
            return store.upload(call, key, content() if callable(content) else content, **options)

        return run(store, send, lambda call: store.find(call, key), tenant=tenant)

    return upload


@pytest.mark.parametrize("content", [b"", SMALL, LARGE], ids=["empty", "small", "in_parts"])
def test_an_upload_whose_reply_is_lost_is_written_once(content, upload, store, weed, proxy):
    weed.client.put_bucket_versioning(Bucket=store.bucket, VersioningConfiguration={"Status": "Enabled"})
    proxy.script("drop_reply", **({"method": "POST", "path": "uploadId"} if content is LARGE else {}))
    stage = upload(content)
    assert [(each.source, each.kind) for each in stage.evidence.order_by("id")] == [
        ("reply", "unknown"),
        ("lookup", "done"),
    ]
    assert stage.result == {"key": KEY, "size": len(content), "sha256": sha(content)}
    assert len(weed.client.list_object_versions(Bucket=store.bucket)["Versions"]) == 1
    assert store.open(KEY).read() == content


@pytest.mark.parametrize("content", [SMALL, LARGE], ids=["small", "in_parts"])
def test_what_another_stored_is_kept_unless_replacing_is_asked(content, upload, store, weed):
    weed.client.put_object(Bucket=store.bucket, Key=KEY, Body=b"theirs")
    assert upload(content).concern == "mismatch"
    assert weed.content(store.bucket, KEY) == b"theirs"
    assert upload(content, replace=True).state == "done"
    assert weed.content(store.bucket, KEY) == content


def test_an_object_that_appears_during_a_large_upload_is_not_overwritten(upload, store, weed, proxy):
    def race(request):
        weed.client.put_object(Bucket=store.bucket, Key=KEY, Body=b"theirs")

    proxy.script("pass", method="POST", path="uploadId", when=race)
    assert upload(LARGE).concern == "mismatch"
    assert weed.content(store.bucket, KEY) == b"theirs"


def test_a_resend_with_other_bytes_keeps_the_first_attempts_file(upload, store, weed, proxy):
    proxy.script("drop_reply", method="PUT")
    proxy.script("answer", method="HEAD", status=503)
    stage = upload(iter([b"first", b"second"]).__next__)
    assert [each.upstream_status for each in proxy.requests("PUT")] == [200, 412]
    assert (stage.state, stage.result["sha256"]) == ("done", sha(b"first"))
    assert weed.content(store.bucket, KEY) == b"first"


@pytest.mark.parametrize("body", ["<Error><Code>InternalError</Code></Error>", " "], ids=["error", "cut"])
def test_a_200_that_does_not_complete_the_upload_is_not_success(body, upload, store, weed, proxy):
    proxy.script("answer", method="POST", path="uploadId", status=200, body=body)
    stage = upload(LARGE)
    assert list(stage.evidence.order_by("id").values_list("kind", flat=True)) == ["unknown", "absent", "done"]
    assert weed.content(store.bucket, KEY) == LARGE
    assert not weed.client.list_multipart_uploads(Bucket=store.bucket).get("Uploads")


@pytest.mark.parametrize(
    ("body", "tenant", "reason"), [(SMALL[:9], "acme", "content"), (SMALL, "globex", "another tenant")]
)
def test_a_file_cut_short_or_of_another_tenant_is_missing(body, tenant, reason, run, store, weed):
    metadata = {"reconcile-ref": "old", "reconcile-tenant": tenant, "reconcile-sha256": sha(SMALL)}
    weed.client.put_object(Bucket=store.bucket, Key=KEY, Body=body, Metadata=metadata)
    stage = run(store, lambda call: None, lambda call: store.find(call, KEY), tenant="acme", adopt="old")
    assert (stage.state, stage.concern) == ("missing", "mismatch")
    assert reason in stage.last_error


def test_only_a_404_from_a_bucket_that_exists_proves_absence(run, store, proxy):
    def look():
        return run(store, lambda call: None, lambda call: store.find(call, KEY), adopt="old").state

    assert look() == "missing"
    proxy.script("answer", None, status=403)
    assert look() == "unknown"
    proxy.clear_script()
    store.bucket = "no-such-bucket"
    assert look() == "unknown"


def test_another_server_promises_nothing_until_told(run, weed):
    store = S3("files", **{**weed.bucket(), "conditional_writes": None, "consistent": None})
    assert (store.dedupes_for, store.lookup_lag, store.dashboard_url(KEY)) == (None, None, "")
    weed.client.put_object(Bucket=store.bucket, Key=KEY, Body=b"theirs")
    assert run(store, lambda call: store.upload(call, KEY, SMALL)).concern == "mismatch"


@pytest.mark.parametrize("content", [SMALL, LARGE], ids=["small", "in_parts"])
def test_a_body_damaged_on_the_way_is_refused_and_sent_again(content, upload, store, weed, proxy):
    def damage(request):
        request.body = request.body[:-1] + b"!"
        return True

    proxy.script("pass", method="PUT", when=damage)
    assert upload(content).state == "done"
    assert proxy.requests("PUT")[0].upstream_status == 400
    assert weed.content(store.bucket, KEY) == content


@pytest.mark.parametrize("key", ["", "a/../b", "/a", "a//b", "é" * 600])
def test_a_key_that_could_name_another_object_is_refused_unsent(key, upload, proxy):
    stage = upload(SMALL, key)
    assert (stage.state, proxy.requests()) == ("failed", [])
    assert "object's key" in stage.last_error


def test_a_file_past_the_limit_is_refused_unsent(upload, store, proxy):
    store.max_requests = 10
    assert "Raise part_size" in upload(LARGE).last_error
    assert proxy.requests() == []


def test_the_sdk_logs_nothing_of_a_call(upload, store, caplog):
    assert store.client
    with caplog.at_level(logging.DEBUG):
        assert upload(SMALL, "private-name.csv").state == "done"
    assert "private-name" not in caplog.text


def test_credentials_are_never_looked_for():
    with pytest.raises(DefinitionError, match="give access_key and secret_key"):
        S3("files", bucket="b", region="us-east-1", endpoint="http://127.0.0.1:1")


def test_opening_what_is_not_there_says_so(store):
    with pytest.raises(FileNotFoundError):
        store.open("nothing")


@pytest.mark.parametrize("content", [SMALL, LARGE[: 6 * MIB]], ids=["small", "in_ranges"])
def test_an_object_stored_as_gzip_is_read_as_it_was_stored(content, run, store, weed):
    packed = gzip.compress(content, 1)
    weed.client.put_object(Bucket=store.bucket, Key=KEY, Body=packed, ContentEncoding="gzip")
    stage = run(store, lambda call: None, lambda call: store.find(call, KEY, sha256=sha(packed)), adopt="old")
    assert stage.state == "done"


@pytest.mark.parametrize("content", [SMALL, LARGE], ids=["small", "in_parts"])
def test_another_server_is_given_one_checksum(content, upload, proxy):
    assert upload(content).state == "done"
    sums = {name.lower() for each in proxy.requests("PUT") for name in each.headers}
    assert {name for name in sums if "checksum" in name or "md5" in name} == {"content-md5"}

"""S3 and compatible storage. It needs boto3: `pip install reconcile-console[s3]`."""

import base64
import io
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import timedelta
from functools import lru_cache
from importlib.util import find_spec
from typing import IO, Any
from urllib.parse import quote, unquote

import httpx

from reconcile.core.calls import Call
from reconcile.core.definitions import Account, Provider
from reconcile.core.reasons import _, not_sent
from reconcile.errors import DefinitionError, InvalidInput, ReconcileError
from reconcile.outcomes import (
    Absent,
    Done,
    KeyRefused,
    Mismatch,
    Outcome,
    Rejected,
    Retry,
    Unknown,
    Unsendable,
)
from reconcile.providers import s3_client
from reconcile.providers.about import About
from reconcile.providers.http import replies
from reconcile.providers.s3_objects import Stored, key_problem, sha256_of, summed

MIB = 1024 * 1024
REFERENCE, TENANT, SHA256 = "reconcile-ref", "reconcile-tenant", "reconcile-sha256"
_CLIENTS_KEPT = 32  # Each takes some hundreds of kilobytes.
_OTHER_REQUESTS = 8  # Beside the parts: looking first, starting, completing and cleaning up.
_AS_STORED = {"ResponseContentEncoding": "identity"}  # Or an object stored as gzip would be unpacked.
_KEY_ERRORS = (
    *("InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidSecurity"),
    *("ExpiredToken", "InvalidToken", "TokenRefreshRequired"),
)


class S3(Provider):
    about = About(lookup="by key and content", live_key="set `live`", tested_on="SeaweedFS, a real server")
    request_id_headers = ("x-amz-request-id",)

    def __init__(
        self,
        name: str,
        *,
        bucket: str = "",
        region: str,
        access_key: str = "",
        secret_key: str = "",
        session: Any = None,
        endpoint: str = "",
        conditional_writes: bool | None = None,
        consistent: bool | None = None,
        part_size: int = 16 * MIB,
        **options: Any,
    ) -> None:
        """AWS honours conditional writes and reads its own writes. For another `endpoint`, say if it does."""
        of = f"Provider {name!r}: "
        if find_spec("boto3") is None:
            raise DefinitionError(f"{of}S3 needs boto3. Install reconcile-console[s3].")
        has_accounts = bool(options.get("accounts"))
        self._has_keys = session is not None or bool(access_key and secret_key)
        if not (self._has_keys or has_accounts):
            raise DefinitionError(f"{of}give access_key and secret_key, or a boto3 Session as session.")
        if not (bucket or has_accounts) or not region or part_size < 5 * MIB:
            raise DefinitionError(f"{of}give a bucket, a region, and a part_size of at least 5 MiB.")
        self.bucket, self.region, self.part_size = bucket, region, part_size
        self.conditional_writes = not endpoint if conditional_writes is None else conditional_writes
        page = f"https://s3.console.aws.amazon.com/s3/object/{bucket}?region={region}&prefix={{provider_ref}}"
        defaults: dict[str, Any] = {
            # The condition holds for as long as the object is there; a day is within any expiry rule.
            "dedupes_for": timedelta(days=1) if self.conditional_writes else None,
            "lookup_lag": 30 if (not endpoint if consistent is None else consistent) else None,
            "read_timeout": 60,
            "deadline": 300,
            "max_requests": 1000,
            "max_response_bytes": part_size + MIB,
            "account": bucket,
            "dashboard": "" if endpoint or has_accounts else page,
            "secrets": [secret_key],
        }
        super().__init__(name, endpoint, **{**defaults, **options})
        self._keys = {"aws_access_key_id": access_key, "aws_secret_access_key": secret_key}
        self._session, self._lock = session, threading.Lock()
        self._clients: dict[int, Any] = {}  # By process: connections do not survive a fork.
        self._client_with = lru_cache(_CLIENTS_KEPT)(self._make_client)

    def make_account(
        self,
        bucket: str,
        *,
        access_key: str = "",
        secret_key: str = "",
        region: str = "",
        live: bool | None = None,
    ) -> Account:
        """For `accounts`: a bucket at the provider's endpoint, reached with these keys or with its own."""
        if bool(access_key) != bool(secret_key) or not (access_key or self._has_keys):
            raise DefinitionError("An S3 account needs access_key and secret_key.")
        options = {"bucket": bucket, "client": (region or self.region, access_key, secret_key)}
        return Account(bucket, live=live, secrets=[secret_key], options=options)

    @property
    def client(self) -> Any:
        """The boto3 client, with its retries off. For use outside stages."""
        with self._lock:
            if os.getpid() not in self._clients:
                self._clients[os.getpid()] = self._make_client(self.region)
            return self._clients[os.getpid()]

    def _make_client(self, region: str, access_key: str = "", secret_key: str = "") -> Any:
        """The caller holds the lock, since a session is not safe among threads."""
        import boto3

        self._session = self._session or boto3.Session(**self._keys, region_name=self.region)
        return s3_client.make_client(
            self._session,
            self.base_url,
            region,
            verify=self.verify if isinstance(self.verify, bool | str) else None,
            keys={"aws_access_key_id": access_key, "aws_secret_access_key": secret_key} if access_key else {},
            connect_timeout=self.connect_timeout,
            read_timeout=self.read_timeout,
            proxies={"http": self.proxy, "https": self.proxy} if self.proxy else {},
        )

    def upload(
        self,
        call: Call,
        key: str,
        content: bytes | IO[bytes],
        *,
        content_type: str = "application/octet-stream",
        metadata: Mapping[str, str] | None = None,
        replace: bool = False,
    ) -> Outcome:
        """Store bytes, or the whole of a seekable file. Only `replace` overwrites what another put there."""
        file = io.BytesIO(content) if isinstance(content, bytes) else content
        size = file.seek(0, os.SEEK_END)
        if problem := key_problem(key):
            return Unsendable(not_sent(problem))
        if size > (limit := self.part_size * max(min(self.max_requests - _OTHER_REQUESTS, 10_000), 1)):
            reason = _("Not sent: the file is over %(limit)s bytes. Raise part_size.", limit=f"{limit:,}")
            return Unsendable(reason)
        file.seek(0)
        digest = sha256_of(iter(lambda: file.read(MIB), b""))
        condition = {"IfNoneMatch": "*"} if self.conditional_writes else {}
        look_first = replace or size > self.part_size or not self.conditional_writes
        if look_first and (there := self.head(call, key)):
            verdict = self._judge_earlier(call, there, digest)
            if isinstance(verdict, Done) or not replace:
                return verdict
            condition = {"IfMatch": there.etag} if self.conditional_writes else {}

        ours = {**(metadata or {}), REFERENCE: call.reference, TENANT: call.tenant, SHA256: digest}
        about = {"ContentType": content_type, "Metadata": {k: quote(v) for k, v in ours.items()}}
        file.seek(0)
        try:
            if size > self.part_size:
                self._in_parts(call, key, file, about, condition)
            else:
                self._ask(call, "put_object", Key=key, **self._summed(file.read()), **about, **condition)
        except httpx.HTTPStatusError as error:
            if error.response.status_code != 412 or (there := self.head(call, key)) is None:
                raise
            return self._judge_earlier(call, there, digest)
        return Done(provider_ref=key, details={"key": key, "size": size, "sha256": digest})

    def _in_parts(
        self, call: Call, key: str, file: IO[bytes], about: dict[str, Any], condition: dict[str, str]
    ) -> None:
        algorithm = {} if self.base_url else {"ChecksumAlgorithm": "SHA256"}
        begun = self._ask(call, "create_multipart_upload", Key=key, **algorithm, **about)
        upload = {"Key": key, "UploadId": begun["UploadId"]}
        parts: list[dict[str, Any]] = []
        try:
            while piece := file.read(self.part_size):
                part = {"PartNumber": len(parts) + 1, **self._summed(piece)}
                etag = self._ask(call, "upload_part", **upload, **part)["ETag"]
                del part["Body"], part["ContentMD5"]
                parts.append({**part, "ETag": etag})
            # botocore raises if the 200 holds an error, which leaves the attempt unknown.
            done = self._ask(
                call, "complete_multipart_upload", **upload, MultipartUpload={"Parts": parts}, **condition
            )
            if not done.get("ETag"):
                raise ReconcileError("The server did not confirm that the upload is complete.")
        except Exception:
            with suppress(Exception):  # Parts are billed until aborted. A finished object is not touched.
                self._ask(call, "abort_multipart_upload", **upload)
            raise

    def _summed(self, body: bytes) -> dict[str, Any]:
        """Every server checks an MD5. Some ignore a SHA-256, and R2 refuses to be given both."""
        return summed(body, with_sha256=not self.base_url)

    def _judge_earlier(self, call: Call, there: Stored, digest: str) -> Outcome:
        """An earlier attempt's file counts if it is whole, even where this attempt made other bytes."""
        ours = there.metadata.get(REFERENCE) == call.reference
        return self._judge(call, there, there.metadata.get(SHA256, digest) if ours else digest)

    def find(self, call: Call, key: str, *, sha256: str = "") -> Outcome:
        """Done only if the content has this SHA-256, or else the one that this stage stored with it."""
        if (there := self.head(call, key)) is None:
            return Absent()
        if not sha256 and there.metadata.get(REFERENCE, call.reference) != call.reference:
            return Mismatch(_("Other work stored the object under this key."), provider_ref=key)
        if not (expected := sha256 or there.metadata.get(SHA256)):
            return Unknown(_("An object is there, with no checksum to compare its content with."))
        return self._judge(call, there, expected)

    def _judge(self, call: Call, there: Stored, expected: str) -> Outcome:
        if there.metadata.get(TENANT, call.tenant) != call.tenant:
            return Mismatch(_("The object under this key is another tenant's."), provider_ref=there.key)
        # An ETag is no hash of a multipart or encrypted object.
        digest = there.checksum or sha256_of(self.read(call, there))
        found = {"size": there.size, "sha256": digest}
        if digest != expected.lower():
            reason = _("The object's content is not what was to be stored.")
            return Mismatch(reason, expected={"sha256": expected}, found=found, provider_ref=there.key)
        return Done(provider_ref=there.key, details={"key": there.key, **found})

    def head(self, call: Call, key: str) -> Stored | None:
        """None if the bucket is there and the object is not. A 403 raises, as it proves nothing."""
        if problem := key_problem(key):
            raise InvalidInput(problem)
        try:
            found = self._ask(call, "head_object", Key=key, ChecksumMode="ENABLED")
        except httpx.HTTPStatusError as error:
            if error.response.status_code in (400, 403):
                # The answer to a HEAD has no body, so only a GET tells a bad key from a missing right.
                self._ask(call, "get_object", Key=key, Range="bytes=0-0", **_AS_STORED)
            if error.response.status_code != 404:
                raise
            self._ask(call, "head_bucket")  # A missing bucket gives the same bare 404.
            return None
        checksum = found.get("ChecksumSHA256", "")
        of_parts = "-" in checksum + found["ETag"] or found.get("ChecksumType") == "COMPOSITE"
        metadata = {name.lower(): unquote(value) for name, value in found["Metadata"].items()}
        # Another server may only repeat the checksum that it was given.
        checksum = "" if of_parts or self.base_url else base64.b64decode(checksum).hex()
        return Stored(key, found["ContentLength"], found["ETag"], metadata, checksum)

    def read(self, call: Call, stored: Stored) -> Iterator[bytes]:
        """The content, a part at a time. It raises if the object is replaced meanwhile."""
        for start in range(0, stored.size, self.part_size):
            span = f"bytes={start}-{min(start + self.part_size, stored.size) - 1}"
            wanted = {"Key": stored.key, "Range": span, "IfMatch": stored.etag}
            yield self._ask(call, "get_object", **wanted, **_AS_STORED)["Body"].read()

    def open(self, key: str) -> IO[bytes]:
        """A stream of the content, for a view. It is no part of a call, so no rate limit holds it."""
        try:
            return self.client.get_object(Bucket=self.bucket, Key=key)["Body"]
        except self.client.exceptions.NoSuchKey:
            raise FileNotFoundError(key) from None

    def _ask(self, call: Call, action: str, **arguments: Any) -> dict[str, Any]:
        if "client" in (options := call.account.options):
            with self._lock:  # Within a call it opens no connection, so it may outlive a fork.
                client = self._client_with(*options["client"])
        elif self._has_keys and self.bucket:
            client = self.client
        else:
            raise DefinitionError(f"Make the accounts of {self.name} with its make_account.")
        with s3_client.during(call):
            return getattr(client, action)(Bucket=options.get("bucket", self.bucket), **arguments)

    def classify(self, error: Exception) -> Outcome | None:
        if s3_client.lacks_credentials(error):
            return KeyRefused(reason=_("Not sent: the boto3 session could not get its credentials."))
        if not isinstance(error, httpx.HTTPStatusError):
            return None
        status, code = error.response.status_code, s3_client.error_code(error.response)
        reason = _("The storage answered %(status)s.", status=f"{status} {code}".strip())
        if code == "SlowDown":
            return Unknown(reason, after=replies.retry_after(error.response.headers) or self.backoff)
        if status == 401 or code in _KEY_ERRORS:
            return KeyRefused(reason=reason)
        if code in ("RequestTimeout", "RequestTimeTooSkewed", "BadDigest", "IncompleteBody"):
            return Retry(reason=reason)
        if status == 301:
            return Rejected(_("%(reason)s The bucket is in another region.", reason=reason))
        return Rejected(reason) if status in replies.REFUSALS else None

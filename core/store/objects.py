"""Where artifacts' bytes are kept: a folder, or an S3 bucket."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from knowlab.core.basics.errors import KnowlabError, first_line
from knowlab.core.basics.proxies import is_loopback
from knowlab.core.basics.settings import Settings
from knowlab.core.store.outages import StoreAway

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

CHUNK_BYTES = 2**20
# They come with a status below 500, and yet another try may succeed.
PASSING_ERRORS = ("RequestTimeout", "OperationAborted", "IncompleteBody", "NoSuchUpload")


class MissingObject(KnowlabError):
    code = "missing_object"


class StoreRefused(KnowlabError):
    """For a cause that waiting won't mend, such as a wrong password."""

    code = "store_refused"


class Objects(Protocol):
    """Its `str` names it for the operator."""

    def prepare(self) -> None:
        """Make the folder or the bucket, if it is not there. Raises if it can't be reached."""

    def put(self, key: str, file: Path) -> None:
        """Store a file. The caller must not change it afterwards."""

    def get(self, key: str, file: Path) -> None:
        """Make `file` a copy. The caller must not change it."""

    def read(self, key: str, start: int, stop: int) -> Iterator[bytes]: ...

    def save(self, key: str, content: bytes) -> None:
        """Store or replace a small object, which readers see whole."""

    def load(self, key: str) -> bytes: ...

    def keys(self, prefix: str) -> list[str]:
        """The keys under a prefix that ends in a slash, or the key itself."""

    def delete(self, keys: Sequence[str]) -> None: ...

    def abandon_uploads(self, prefix: str, is_ours: Callable[[str], bool]) -> None:
        """Discard what a killed process left half uploaded."""


def objects_of(settings: Settings) -> Objects:
    return (
        Bucket(settings.s3_bucket) if settings.s3_bucket else Directory(settings.home / "artifacts")
    )


class Directory:
    def __init__(self, root: Path) -> None:
        self.root = root

    def __str__(self) -> str:
        return f"the folder {self.root}"

    def prepare(self) -> None:
        self.root.mkdir(parents=True, exist_ok=True)

    def put(self, key: str, file: Path) -> None:
        target = self.root / key
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)
        # The row that names it must not outlast it in a power cut.
        with target.open("rb") as written:
            os.fsync(written.fileno())

    def get(self, key: str, file: Path) -> None:
        file.symlink_to(self._existing(key))

    def read(self, key: str, start: int, stop: int) -> Iterator[bytes]:
        with self._existing(key).open("rb") as file:
            file.seek(start)
            while chunk := file.read(min(CHUNK_BYTES, stop - file.tell())):
                yield chunk

    def save(self, key: str, content: bytes) -> None:
        new = self.root / f"{key}.{secrets.token_hex(4)}"
        new.parent.mkdir(exist_ok=True)
        with new.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        new.replace(self.root / key)

    def load(self, key: str) -> bytes:
        return self._existing(key).read_bytes()

    def keys(self, prefix: str) -> list[str]:
        # Unlike rglob, a walk passes over a folder that another sweep has just removed.
        top = self.root / prefix
        found = [top, *(Path(folder, name) for folder, _, names in os.walk(top) for name in names)]
        return [path.relative_to(self.root).as_posix() for path in found if path.is_file()]

    def delete(self, keys: Sequence[str]) -> None:
        for key in keys:
            (self.root / key).unlink(missing_ok=True)
            # Empty folders go too, but not those that a running job may be about to write in.
            with suppress(OSError):
                for folder in Path(key).parents[:-4]:
                    (self.root / folder).rmdir()

    def abandon_uploads(self, prefix: str, is_ours: Callable[[str], bool]) -> None:
        with suppress(OSError):
            (self.root / prefix).rmdir()

    def _existing(self, key: str) -> Path:
        if not (self.root / key).is_file():
            raise MissingObject(f"{key} is not in {self}")
        return self.root / key


class Bucket:
    def __init__(self, name: str) -> None:
        self._name = name

    def __str__(self) -> str:
        return f"the bucket {self._name!r}"

    @cached_property
    def _client(self) -> "S3Client":
        import boto3  # A quarter of a second, which an embedded service need not spend.
        from botocore.config import Config

        # Servers other than Amazon's reject boto3's newer checksums. We keep our own SHA-256.
        config = Config(
            signature_version="s3v4",
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
            connect_timeout=3,
            read_timeout=30,
            retries={"mode": "standard", "total_max_attempts": 2},
            max_pool_connections=40,
        )
        session = boto3.Session()
        client = session.client("s3", config=config)
        if is_loopback(client.meta.endpoint_url):
            return session.client("s3", config=config.merge(Config(proxies={})))
        return client

    def prepare(self) -> None:
        with suppress(MissingObject), self._calling("") as client:
            client.head_bucket(Bucket=self._name)
            return
        with (
            self._calling("") as client,
            suppress(
                client.exceptions.BucketAlreadyOwnedByYou, client.exceptions.BucketAlreadyExists
            ),
        ):
            # Amazon refuses to be told its default region, and must be told any other.
            region: Any = client.meta.region_name
            if region in ("us-east-1", "aws-global"):
                client.create_bucket(Bucket=self._name)
            else:
                client.create_bucket(
                    Bucket=self._name, CreateBucketConfiguration={"LocationConstraint": region}
                )

    def put(self, key: str, file: Path) -> None:
        with self._calling(key) as client:
            client.upload_file(str(file), self._name, key)

    def get(self, key: str, file: Path) -> None:
        with self._calling(key) as client:
            client.download_file(self._name, key, str(file))

    def read(self, key: str, start: int, stop: int) -> Iterator[bytes]:
        if start < stop:
            with self._calling(key) as client:
                answer = client.get_object(
                    Bucket=self._name, Key=key, Range=f"bytes={start}-{stop - 1}"
                )
                with closing(answer["Body"]) as body:
                    yield from body.iter_chunks(CHUNK_BYTES)

    def save(self, key: str, content: bytes) -> None:
        with self._calling(key) as client:
            client.put_object(Bucket=self._name, Key=key, Body=content)

    def load(self, key: str) -> bytes:
        with self._calling(key) as client:
            return client.get_object(Bucket=self._name, Key=key)["Body"].read()

    def keys(self, prefix: str) -> list[str]:
        with self._calling(prefix) as client:
            pages = client.get_paginator("list_objects_v2").paginate(
                Bucket=self._name, Prefix=prefix
            )
            found = (item["Key"] for page in pages for item in page.get("Contents", []))
            return [key for key in found if prefix.endswith("/") or key == prefix]

    def delete(self, keys: Sequence[str]) -> None:
        for key in keys:
            with self._calling(key) as client:
                client.delete_object(Bucket=self._name, Key=key)

    def abandon_uploads(self, prefix: str, is_ours: Callable[[str], bool]) -> None:
        with self._calling(prefix) as client:
            listing = client.list_multipart_uploads(Bucket=self._name, Prefix=prefix)
            for upload in listing.get("Uploads", []):
                if is_ours(upload["Key"]):
                    client.abort_multipart_upload(
                        Bucket=self._name, Key=upload["Key"], UploadId=upload["UploadId"]
                    )

    @contextmanager
    def _calling(self, key: str) -> Iterator["S3Client"]:
        """Tells an outage, which is worth waiting for, from an answer that will stay the same."""
        import urllib3
        from boto3 import exceptions as boto3
        from botocore import exceptions as botocore

        try:
            yield self._client
        except (botocore.ClientError, boto3.S3UploadFailedError) as error:
            answer = error if isinstance(error, botocore.ClientError) else error.__context__
            assert isinstance(answer, botocore.ClientError)
            status = answer.response["ResponseMetadata"]["HTTPStatusCode"]
            code = answer.response["Error"].get("Code")
            if status >= 500 or status in (408, 429) or code in PASSING_ERRORS:
                raise StoreAway(str(answer)) from error
            if status == 404:
                raise MissingObject(f"{key} is not in {self}") from error
            raise StoreRefused(f"S3 refused a call on {self}: {answer}") from error
        except (
            botocore.ConnectionError,
            botocore.HTTPClientError,
            botocore.IncompleteReadError,
            boto3.RetriesExceededError,
            urllib3.exceptions.HTTPError,
        ) as error:
            raise StoreAway(first_line(error)) from error
        except botocore.BotoCoreError as error:
            raise StoreRefused(f"Can't call S3 for {self}: {error}") from error

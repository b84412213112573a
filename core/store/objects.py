"""Where artifacts' bytes are kept: a folder, or an S3 bucket."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from knowlab.core.basics.proxies import is_loopback
from knowlab.core.basics.settings import Settings

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

CHUNK_BYTES = 2**20


class Objects(Protocol):
    def prepare(self) -> None:
        """Make the folder or the bucket, if it is not there. Raises if it can't be reached."""

    def put(self, key: str, file: Path) -> None:
        """Store a file. The caller must not change it afterwards."""

    def get(self, key: str, file: Path) -> None:
        """Make `file` a copy. The caller must not change it."""

    def read(self, key: str, start: int, stop: int) -> Iterator[bytes]: ...

    def keys(self, prefix: str) -> list[str]:
        """The keys under a prefix that ends in a slash, or the key itself."""

    def delete(self, keys: Sequence[str]) -> None: ...

    def abandon_uploads(self, prefix: str) -> None:
        """Discard what a killed process left half uploaded."""


def objects_of(settings: Settings) -> Objects:
    return (
        Bucket(settings.s3_bucket) if settings.s3_bucket else Directory(settings.home / "artifacts")
    )


class Directory:
    def __init__(self, root: Path) -> None:
        self._root = root

    def prepare(self) -> None:
        self._root.mkdir(parents=True, exist_ok=True)

    def put(self, key: str, file: Path) -> None:
        target = self._root / key
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)
        # The row that names it must not outlast it in a power cut.
        with target.open("rb") as written:
            os.fsync(written.fileno())

    def get(self, key: str, file: Path) -> None:
        file.symlink_to(self._root / key)

    def read(self, key: str, start: int, stop: int) -> Iterator[bytes]:
        with (self._root / key).open("rb") as file:
            file.seek(start)
            while chunk := file.read(min(CHUNK_BYTES, stop - file.tell())):
                yield chunk

    def keys(self, prefix: str) -> list[str]:
        found = [self._root / prefix, *(self._root / prefix).rglob("*")]
        return [path.relative_to(self._root).as_posix() for path in found if path.is_file()]

    def delete(self, keys: Sequence[str]) -> None:
        for key in keys:
            (self._root / key).unlink(missing_ok=True)
            # Empty folders go too, but not those that a running job may be about to write in.
            with suppress(OSError):
                for folder in Path(key).parents[:-4]:
                    (self._root / folder).rmdir()

    def abandon_uploads(self, prefix: str) -> None:
        with suppress(OSError):
            (self._root / prefix).rmdir()


class Bucket:
    def __init__(self, name: str) -> None:
        self._name = name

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
        try:
            self._client.head_bucket(Bucket=self._name)
        except self._client.exceptions.ClientError as error:
            if error.response["Error"]["Code"] != "404":
                raise
            with suppress(
                self._client.exceptions.BucketAlreadyOwnedByYou,
                self._client.exceptions.BucketAlreadyExists,
            ):
                self._client.create_bucket(Bucket=self._name)

    def put(self, key: str, file: Path) -> None:
        self._client.upload_file(str(file), self._name, key)

    def get(self, key: str, file: Path) -> None:
        self._client.download_file(self._name, key, str(file))

    def read(self, key: str, start: int, stop: int) -> Iterator[bytes]:
        if start < stop:
            answer = self._client.get_object(
                Bucket=self._name, Key=key, Range=f"bytes={start}-{stop - 1}"
            )
            with closing(answer["Body"]) as body:
                yield from body.iter_chunks(CHUNK_BYTES)

    def keys(self, prefix: str) -> list[str]:
        pages = self._client.get_paginator("list_objects_v2").paginate(
            Bucket=self._name, Prefix=prefix
        )
        found = (item["Key"] for page in pages for item in page.get("Contents", []))
        return [key for key in found if prefix.endswith("/") or key == prefix]

    def delete(self, keys: Sequence[str]) -> None:
        for key in keys:
            self._client.delete_object(Bucket=self._name, Key=key)

    def abandon_uploads(self, prefix: str) -> None:
        listing = self._client.list_multipart_uploads(Bucket=self._name, Prefix=prefix)
        for upload in listing.get("Uploads", []):
            self._client.abort_multipart_upload(
                Bucket=self._name, Key=upload["Key"], UploadId=upload["UploadId"]
            )

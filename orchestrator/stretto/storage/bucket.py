"""A file store in S3."""

import functools
from collections.abc import Iterator

from stretto_memory.s3 import S3Store


class Bucket(S3Store):
    def names(self, path: str) -> Iterator[str]:
        prefix = self._root + (f"{path}/" if path else "")
        with self._faults(path):
            paginator = self._client.get_paginator("list_objects_v2")
            for page in paginator.paginate(Bucket=self.bucket, Prefix=prefix, Delimiter="/"):
                for entry in (*page.get("CommonPrefixes", ()), *page.get("Contents", ())):
                    if name := (entry.get("Prefix") or entry["Key"]).removeprefix(prefix):
                        yield name

    def remove(self, path: str) -> int:
        count = len(self.list(path))
        self.delete(path)
        with self._faults(path):
            key = self._root + path
            found = self._client.list_objects_v2(Bucket=self.bucket, Prefix=key, MaxKeys=1).get(
                "Contents", ()
            )
            if any(entry["Key"] == key for entry in found):
                self._client.delete_object(Bucket=self.bucket, Key=key)
                count += 1
        return count


open_bucket = functools.lru_cache(16)(Bucket)  # a client is slow to make

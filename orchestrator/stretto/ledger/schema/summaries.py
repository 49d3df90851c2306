"""What Redis keeps of an archived run. archive/lua/lib/archive.lua has the same fields, in this order."""

import msgspec


class SummaryRow(msgspec.Struct, array_like=True):
    """An array with "" for what a run lacks, since there may be millions. The fields are `RUN_FIELDS`."""

    name: str
    status: str
    created: int
    ended: int
    version: str  # the folder of its blobs
    tenant: str
    tags: str
    key: str
    fingerprint: str  # its start
    expiring: str

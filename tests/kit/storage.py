"""The private writers, caches and pollers, to shrink their limits or to inject a fault."""

from trackeval.engine.sweep import targets
from trackeval.runs import journal, records
from trackeval.runs.journal import JournalReader
from trackeval.runs.stored import StoredRecords
from trackeval.utils import cache, files
from trackeval.utils.disk_cache import DiskCache, Packer
from trackeval.utils.progress import Progress

__all__ = [
    "DiskCache",
    "JournalReader",
    "Packer",
    "Progress",
    "StoredRecords",
    "cache",
    "files",
    "journal",
    "records",
    "targets",
]

"""Parquet and Arrow files, with what Hugging Face's `datasets` says of their columns."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from trackeval.data.images import is_image
from trackeval.data.shard_files import shard_kind
from trackeval.errors import TrackevalError, brief
from trackeval.predict.text_files import check_size

_IMAGES_AT_ONCE = 16
_BINARY = (pa.binary(), pa.large_binary())
_AUDIO = re.compile(rb"(?s)RIFF....WAVE|fLaC|OggS|ID3[\x02-\x04]|\xff[\xe2-\xfb]")


class ArrowShard:
    """One file. Its embedded images are only ever read a few at a time."""

    def __init__(self, path: Path) -> None:
        self.path, self._is_parquet = path, shard_kind(path) == "parquet"
        with self._checked():
            self.schema = pq.read_schema(path) if self._is_parquet else self._stream().schema
            stored = json.loads((self.schema.metadata or {}).get(b"huggingface", "{}"))
        if len(set(self.schema.names)) < len(self.schema):
            raise TrackevalError(f"{path}: two columns have the same name. Rename one.")
        self.features: dict[str, Any] = (stored.get("info") or {}).get("features") or {}

    def feature(self, column: str, kind: str) -> dict[str, Any] | None:
        """Return a column's `datasets` feature if it is of this kind, looking inside lists."""
        found = self.features.get(column)
        found = found[0] if isinstance(found, list) and found else found
        found = found.get("feature", found) if isinstance(found, dict) else found
        return found if isinstance(found, dict) and found.get("_type") == kind else None

    def image_columns(self) -> list[str]:
        """Name the columns of embedded files, whether images or audio."""
        names = []
        for field in self.schema:
            is_record = pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0
            first = (field.type in _BINARY and next(self.images(field.name), None)) or b""
            if is_record or (first and (_AUDIO.match(first) or is_image(first))):
                names.append(field.name)
        return names

    def images(self, column: str) -> Iterator[Any]:
        """Each row's bytes, or its `bytes` and `path`."""
        with self._checked():
            for batch in self._batches(column):
                yield from batch[column].to_pylist()

    def rows(self) -> int:
        with self._checked():
            if not self._is_parquet:
                return sum(batch.num_rows for batch in self._batches(self.schema.names[0]))
            metadata = pq.read_metadata(self.path)
            groups = map(metadata.row_group, range(metadata.num_row_groups))
            return sum(group.num_rows for group in groups)

    def cells(self, columns: list[str]) -> dict[str, list[Any]]:
        with self._checked():
            table = self._parquet_table(columns) if self._is_parquet else self._arrow_table(columns)
            table.validate(full=True)
            return dict(table.to_pydict())

    def _parquet_table(self, columns: list[str]) -> pa.Table:
        # Not the columns' own metadata: where that is damaged, pyarrow aborts the process.
        metadata = pq.read_metadata(self.path)
        if len(columns) == len(self.schema):
            groups = map(metadata.row_group, range(metadata.num_row_groups))
            check_size(self.path, sum(group.total_byte_size for group in groups))
        # As dictionaries, so that the size of their texts is known before they are spelled out.
        kinds = (pa.string(), pa.large_string(), *_BINARY)
        texts = [name for name in columns if self.schema.field(name).type in kinds]
        file = pq.ParquetFile(self.path, read_dictionary=texts, page_checksum_verification=True)
        table = file.read(columns)
        table.validate(full=True)
        chunks = (chunk for name in texts for chunk in table[name].chunks)
        sizes = (pc.sum(pc.binary_length(each.dictionary).take(each.indices)) for each in chunks)
        check_size(self.path, sum(size.as_py() or 0 for size in sizes))
        return table

    def _arrow_table(self, columns: list[str]) -> pa.Table:
        tables, size = [self.schema.empty_table().select(columns)], 0
        for batch in self._batches(*columns):
            # A copy, since the batch's columns share one buffer with its images.
            tables.append(pa.table(batch.take(pa.array(range(batch.num_rows), pa.int64()))))
            check_size(self.path, size := size + tables[-1].nbytes)
        return pa.concat_tables(tables)

    def _batches(self, *columns: str) -> Iterator[pa.RecordBatch]:
        if self._is_parquet:
            options = {"buffer_size": 1 << 20, "pre_buffer": False}
            file = pq.ParquetFile(self.path, page_checksum_verification=True, **options)
            for group in range(file.num_row_groups):  # Or the reader would keep them all.
                yield from file.iter_batches(_IMAGES_AT_ONCE, [group], list(columns), False)
            return
        reader = self._stream()
        is_stream = isinstance(reader, pa.RecordBatchStreamReader)
        batches = reader if is_stream else map(reader.get_batch, range(reader.num_record_batches))
        yield from (batch.select(columns) for batch in batches)

    def _stream(self) -> Any:
        file = pa.OSFile(str(self.path))
        is_stream = file.read_at(6, 0) != b"ARROW1"
        file.seek(0)
        return pa.ipc.open_stream(file) if is_stream else pa.ipc.open_file(file)

    @contextmanager
    def _checked(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            kind = "Parquet" if self._is_parquet else "Arrow"
            raise TrackevalError(
                f"{self.path}: damaged {kind} ({brief(error)}). Save it again."
            ) from None

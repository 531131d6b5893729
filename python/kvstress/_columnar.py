"""Parquet and Arrow IPC files, through pyarrow. Its twin is datasets/read/with_arrow.cpp."""

import importlib.util
import json
import math
import os
from collections.abc import Iterator
from typing import Any

from ._errors import Error


def is_available() -> bool:
    return importlib.util.find_spec("pyarrow") is not None


def _plain(pa: Any, value: Any) -> Any:
    if not value.is_valid:
        return None
    if isinstance(value, pa.DictionaryScalar | pa.ExtensionScalar):
        return _plain(pa, value.value)
    if isinstance(value, pa.BinaryScalar):  # Also texts.
        try:
            return bytes(value.as_buffer()).decode()
        except UnicodeDecodeError:
            return None  # Such as an image's bytes.
    if isinstance(value, pa.ListScalar):  # Also maps.
        return [_plain(pa, item) for item in value.values]
    if isinstance(value, pa.StructScalar):
        return {field.name: _plain(pa, value[i]) for i, field in enumerate(value.type)}
    if isinstance(value, pa.BooleanScalar) or pa.types.is_integer(value.type):
        return value.as_py()
    if isinstance(value, pa.FloatScalar | pa.DoubleScalar):
        number = value.as_py()
        return None if math.isnan(number) else json.dumps(number) if math.isinf(number) else number
    return value.cast(pa.string()).as_py()  # Dates and decimals stay text.


def rows(path: bytes, layout: str) -> Iterator[str]:
    """Each row as JSON. The layout is "parquet", or Arrow's "file" or "stream"."""
    name = os.fsdecode(path)
    try:
        import pyarrow as pa
        import pyarrow.parquet
    except ImportError as error:
        raise Error(
            f"{name} is a Parquet or Arrow file, which needs pyarrow ({error}). "
            "Run `pip install pyarrow`, or convert the file to JSON Lines"
        ) from None
    try:
        with open(path, "rb") as file:
            if layout == "parquet":
                batches = pyarrow.parquet.ParquetFile(file).iter_batches(use_threads=False)
            elif layout == "file":
                reader = pa.ipc.open_file(file)
                batches = map(reader.get_batch, range(reader.num_record_batches))
            else:
                batches = pa.ipc.open_stream(file)
            for batch in batches:
                batch.validate(full=True)  # Offsets in a damaged file could point anywhere.
                columns = {}
                for key, column in zip(batch.schema.names, batch.columns, strict=True):
                    if key in columns:
                        raise Error(f'{name}: two columns are named "{key}"')
                    columns[key] = column
                for i in range(batch.num_rows):
                    yield json.dumps({key: _plain(pa, cells[i]) for key, cells in columns.items()})
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise Error(f"cannot read {name}: {error}") from None

"""Sequential scans of storage files that rosbags rejects, such as one truncated by a power loss.

Such a file lacks its index, and may end in zeros from the middle of a record on. A record that is
followed by zeros is therefore discarded. The formats are specified at https://mcap.dev/spec,
https://wiki.ros.org/Bags/Format/2.0 and https://sqlite.org/fileformat.html.
"""

import sqlite3
import struct
import sys
import zlib
from bz2 import BZ2Decompressor
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from io import BytesIO
from mmap import PROT_READ, mmap
from pathlib import Path

from lz4.frame import LZ4FrameDecompressor
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.records import Channel, Chunk, Message, Schema

from robonav_adv import limits
from robonav_adv.errors import InputError
from robonav_adv.recordings.sensor_topics import Topic

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MCAP_MAGIC, ROS1_MAGIC, SQLITE_MAGIC = b"\x89MCAP0\r\n", b"#ROSBAG V2.0\n", b"SQLite format 3\0"
MAX_CHUNK_BYTES = 1024**3

_DECODERS = {"zstd": zstd.ZstdDecompressor, "lz4": LZ4FrameDecompressor, "bz2": BZ2Decompressor}
_PARSE_ERRORS = struct.error, LookupError, ValueError, OverflowError, McapError, sqlite3.Error
_MESSAGE, _BAG_HEADER, _INDEX, _CHUNK, _CHUNK_INFO, _CONNECTION = range(2, 8)
_ROS1_ENTRY_BYTES = {_INDEX: 12, _CHUNK_INFO: 8}
_SQLITE_TABLE_LEAF = 13
_SQLITE_INTEGER_BYTES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8, 8: 0, 9: 0}

Rows = Iterator[tuple[int, int, bytes]]
"""The time in nanoseconds, the connection ID and the payload of each message."""
Header = dict[bytes, bytes]
"""The fields of a ROS 1 record header."""
_parse_integer = partial(int.from_bytes, byteorder="little")


def decompress_chunk(data: bytes, compression: str, size: int) -> bytes:
    """Return up to `size` bytes: a prefix if `data` is truncated, and b"" if it is corrupt."""
    limits.check_limit(size, MAX_CHUNK_BYTES, "bytes in one chunk of the bag")
    if compression in ("", "none"):
        return data
    try:
        return bytes(_DECODERS[compression]().decompress(data, size))
    except (KeyError, zstd.ZstdError, RuntimeError, OSError):
        return b""


def create_ros1_topic(name: str, type_name: str) -> Topic:
    """Return the ROS 2 equivalent of a ROS 1 topic."""
    return Topic("/" + name.lstrip("/"), type_name.replace("/msg/", "/").replace("/", "/msg/"))


def list_ros1_chunk_sizes(path: Path) -> list[int]:
    """Return the declared uncompressed bytes of each chunk in `path`, without using its index."""
    with path.open("rb") as file, mmap(file.fileno(), 0, prot=PROT_READ) as data:
        records = _iterate_records(data, len(ROS1_MAGIC))
        return [_parse_integer(header[b"size"]) for op, header, *_ in records if op == _CHUNK]


class FileScanner:
    """Yields the intact messages of `path`, and sets `topics` and `is_corrupt` as it proceeds."""

    def __init__(self, path: Path) -> None:
        self.topics: dict[int, Topic] = {}
        self.is_corrupt = False
        self._path = path
        self._schemas: dict[int, str] = {}

    def scan_file(self) -> Rows:
        """Yield the messages in file order."""
        with self._path.open("rb") as file:
            data = mmap(file.fileno(), 0, prot=PROT_READ)
        with data, self._record_corruption():
            if data[: len(MCAP_MAGIC)] == MCAP_MAGIC:
                self.is_corrupt = data[-len(MCAP_MAGIC) :] != MCAP_MAGIC
                yield from self._scan_mcap(data, len(MCAP_MAGIC))
            elif data[: len(ROS1_MAGIC)] == ROS1_MAGIC:
                yield from self._scan_ros1(data)
            else:
                self.is_corrupt = True
                yield from self._scan_sqlite(data)

    @contextmanager
    def _record_corruption(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except _PARSE_ERRORS:
            self.is_corrupt = True

    def _scan_mcap(self, data: bytes | mmap, offset: int) -> Rows:
        # mcap's `StreamReader` would discard a truncated chunk and stop at a corrupt one.
        while offset < len(data):
            opcode, size = struct.unpack_from("<BQ", data, offset)
            start, offset = offset + 9, offset + 9 + size
            stream = ReadDataStream(BytesIO(data[start : min(offset, start + MAX_CHUNK_BYTES)]))
            if opcode == Opcode.CHUNK and isinstance(data, mmap):
                with self._record_corruption():
                    yield from self._scan_mcap_chunk(Chunk.read(stream))
            if not opcode or offset > len(data) or data[offset : offset + 1] == b"\0":
                raise ValueError("truncated record")
            if opcode == Opcode.MESSAGE:
                message = Message.read(stream, size)
                yield message.log_time, message.channel_id, message.data
            elif opcode == Opcode.SCHEMA:
                schema = Schema.read(stream)
                self._schemas[schema.id] = schema.name
            elif opcode == Opcode.CHANNEL:
                channel = Channel.read(stream)
                type_name = self._schemas.get(channel.schema_id, "unknown")
                self.topics[channel.id] = Topic(channel.topic, type_name)
            elif opcode == Opcode.FOOTER:
                return

    def _scan_mcap_chunk(self, chunk: Chunk) -> Rows:
        records = decompress_chunk(chunk.data, chunk.compression, chunk.uncompressed_size)
        if len(records) != chunk.uncompressed_size:
            self.is_corrupt = True
        elif chunk.uncompressed_crc and zlib.crc32(records) != chunk.uncompressed_crc:
            raise ValueError("checksum mismatch")
        return self._scan_mcap(records, 0)

    def _scan_ros1(self, data: mmap) -> Rows:
        """Scan from the start, then from each offset in the index, to pass corrupt records."""
        entry_offsets, visited = [len(ROS1_MAGIC)], set()
        counts, chunk_count = Counter[int](), None
        for entry_offset in entry_offsets:
            with self._record_corruption():
                for opcode, header, start, stop in _iterate_records(data, entry_offset):
                    if start in visited:
                        break
                    visited.add(start)
                    counts[opcode] += 1
                    if opcode == _CHUNK:
                        # The size of a chunk is 0 until the writer closes it.
                        body = data[start : stop if stop > start else start + MAX_CHUNK_BYTES]
                        with self._record_corruption():
                            yield from self._scan_ros1_chunk(header, body)
                    if stop > len(data) or (opcode == _CHUNK and stop == start):
                        raise ValueError("truncated record")
                    if opcode == _BAG_HEADER:
                        chunk_count = _parse_integer(header[b"chunk_count"])
                        entry_offsets.append(_parse_integer(header[b"index_pos"]) or len(data))
                    elif opcode == _CHUNK_INFO:
                        entry_offsets.append(_parse_integer(header[b"chunk_pos"]))
                    elif opcode == _CONNECTION:
                        self._add_ros1_connection(header, data[start:stop])
        self.is_corrupt |= not chunk_count == counts[_CHUNK] == counts[_CHUNK_INFO]

    def _scan_ros1_chunk(self, chunk_header: Header, body: bytes) -> Rows:
        size = struct.unpack("<I", chunk_header[b"size"])[0] or min(16 * len(body), MAX_CHUNK_BYTES)
        data = decompress_chunk(body, chunk_header[b"compression"].decode(), size)
        self.is_corrupt |= len(data) != size
        for opcode, header, start, stop in _iterate_records(data, 0):
            if stop > len(data) or data[stop : stop + 4] == bytes(4):
                raise ValueError("truncated record")
            if opcode == _CONNECTION:
                self._add_ros1_connection(header, data[start:stop])
            elif opcode == _MESSAGE:
                sec, nsec, connection = struct.unpack("<3I", header[b"time"] + header[b"conn"])
                yield sec * 10**9 + nsec, connection, data[start:stop]

    def _add_ros1_connection(self, header: Header, body: bytes) -> None:
        name, type_name = header[b"topic"].decode(), _parse_ros1_fields(body)[b"type"].decode()
        self.topics[_parse_integer(header[b"conn"][:4])] = create_ros1_topic(name, type_name)

    def _scan_sqlite(self, data: mmap) -> Rows:
        """Read the leaf pages directly: a query needs interior pages, which are written later."""
        with closing(sqlite3.connect(f"{self._path.as_uri()}?immutable=1", uri=True)) as database:
            # Otherwise SQLite rejects a file that is shorter than its header declares.
            database.execute("PRAGMA writable_schema = ON")
            for topic_id, name, type_name in database.execute("SELECT id, name, type FROM topics"):
                self.topics[topic_id] = Topic(str(name), str(type_name))
        (size,) = struct.unpack_from(">H", data, 16)
        size = size if size >= 512 else 65536
        for offset in range(0, len(data) - size + 1, size):
            if data[offset] == _SQLITE_TABLE_LEAF:
                page = data[offset : offset + size]
                with suppress(*_PARSE_ERRORS):  # The page is corrupt or belongs to another table.
                    cells = struct.unpack_from(f">{int.from_bytes(page[3:5], 'big')}H", page, 8)
                    yield from [_parse_row(_read_payload(data, page, cell)) for cell in cells]


def _iterate_records(data: bytes | mmap, offset: int) -> Iterator[tuple[int, Header, int, int]]:
    """Yield the opcode, the header fields and the body's bounds of each ROS 1 record."""
    while offset < len(data):
        start = offset + 8 + struct.unpack_from("<I", data, offset)[0]
        (size,) = struct.unpack_from("<I", data, start - 4)
        header = _parse_ros1_fields(data[offset + 4 : start - 4])
        if (opcode := header[b"op"][0]) in _ROS1_ENTRY_BYTES:
            # Early writers declared a wrong data_len for these records; the count is reliable.
            size = _ROS1_ENTRY_BYTES[opcode] * _parse_integer(header[b"count"])
        yield opcode, header, start, (offset := start + size)


def _parse_ros1_fields(data: bytes) -> Header:
    fields, offset = {}, 0
    while offset < len(data):
        start, offset = offset + 4, offset + 4 + struct.unpack_from("<I", data, offset)[0]
        name, value = data[start:offset].split(b"=", 1)
        fields[name] = value
    return fields


def _read_varint(data: bytes, offset: int) -> tuple[int, int]:
    """Return the SQLite integer at `offset`, and the offset after it."""
    value = 0
    for index in range(offset, offset + 8):
        value = value << 7 | data[index] & 127
        if data[index] < 128:
            return value, index + 1
    raise ValueError("varint exceeds 8 bytes")


def _read_payload(data: mmap, page: bytes, cell_offset: int) -> bytes:
    """Return the row at `cell_offset` of `page`, including its overflow pages in `data`."""
    length, offset = _read_varint(page, cell_offset)
    offset, size = _read_varint(page, offset)[1], len(page)
    if length <= size - 35:
        return page[offset : offset + length]
    min_local = (size - 12) * 32 // 255 - 23
    local = min_local + (length - min_local) % (size - 4)
    stop = offset + (local if local <= size - 35 else min_local)
    parts, overflow, visited = [page[offset:stop]], page[stop:], set()
    while (page_number := int.from_bytes(overflow[:4], "big")) and page_number not in visited:
        visited.add(page_number)
        overflow = data[(page_number - 1) * size : page_number * size]
        parts.append(overflow[4:])
    return b"".join(parts)[:length]


def _parse_row(payload: bytes) -> tuple[int, int, bytes]:
    """Parse the columns of the `messages` table: id, topic_id, timestamp and data."""
    blob_type, offset = _read_varint(payload, 4)
    has_header, integers = payload[:2] == bytes([offset, 0]), []
    for code in payload[2:4]:  # The serial types 8 and 9 are the constants 0 and 1.
        start, offset = offset, offset + _SQLITE_INTEGER_BYTES[code]
        integers.append(int.from_bytes(payload[start:offset], "big", signed=True) + (code == 9))
    if not has_header or blob_type != 12 + 2 * (len(payload) - offset):
        raise ValueError("not a row of the messages table")
    return integers[1], integers[0], payload[offset:]

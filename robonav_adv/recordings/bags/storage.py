"""A bag as one stream of messages in time order, read with rosbags or else by `recovery`."""

import heapq
import shutil
import sqlite3
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from operator import itemgetter
from pathlib import Path
from typing import Any

import yaml
from rosbags import rosbag1, rosbag2

from robonav_adv import limits
from robonav_adv.errors import InputError
from robonav_adv.recordings.bags import recovery
from robonav_adv.recordings.bags.recovery import MCAP_MAGIC, ROS1_MAGIC, SQLITE_MAGIC, zstd
from robonav_adv.recordings.recording import BAG_SUFFIXES
from robonav_adv.recordings.sensor_topics import Topic, get_natural_sort_key
from robonav_adv.recordings.serialization import MESSAGE_DEFINITIONS, load_typestore

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
MAX_MESSAGE_BYTES = 16 * 1024**2
_SUFFIXES = {MCAP_MAGIC: ".mcap", SQLITE_MAGIC: ".db3", ROS1_MAGIC: ".bag"}

BagMessage = tuple[int, Topic, bytes]
"""The bag time in nanoseconds, the topic, and the message as CDR."""


class StorageFile:
    """An MCAP, SQLite or ROS 1 file at `path`, which stays open until `stack` exits."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self.name, self.is_corrupt = path.name, False
        self.message_counts: Counter[Topic] = Counter()
        self._stack, self._topics = stack, dict[int, Topic]()
        self._reader: Any = None
        self._recovered = stack.enter_context(closing(sqlite3.connect("")))  # A temporary file.
        self._recovered.execute("CREATE TABLE messages (time, connection, data)")
        self._path = _prepare_file(path, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        self._is_ros1 = self._path.suffix == ".bag"
        try:
            counts = self._open_reader()
        except Exception:  # On a corrupt file, rosbags raises many types besides `ReaderError`.
            counts = self._recover_messages()
        for connection, topic in self._topics.items():
            self.message_counts[topic] += counts[connection]

    def read_messages(self, topics: Collection[Topic]) -> Iterator[BagMessage]:
        """Yield the messages on `topics` in time order. An unconvertible payload becomes b""."""
        selected = {key: topic for key, topic in self._topics.items() if topic in topics}
        for time, connection, data in self._read_rows(selected) if selected else ():
            topic = selected[connection]
            if self._is_ros1:
                data = _convert_ros1_message(data, topic.type)
            elif data[:4] == ZSTD_MAGIC:  # Per-message compression; CDR never starts like this.
                data = recovery.decompress_chunk(data, "zstd", MAX_MESSAGE_BYTES)
            yield time, topic, data

    def _open_reader(self) -> Counter[int]:
        """Open the file with rosbags, and return the message count of each connection."""
        library = rosbag1 if self._is_ros1 else rosbag2
        reader: Any = self._stack.enter_context(library.Reader(self._path))
        connections, indexed_count = reader.connections, reader.message_count
        counts = Counter({connection.id: connection.msgcount for connection in connections})
        if self._path.suffix == ".mcap":
            # rosbags skips a chunk without a message index, and cannot sort an unchunked file.
            max_bytes = recovery.MAX_CHUNK_BYTES
            chunks = [c for c in reader.storage.chunks if c.uncompressed_size <= max_bytes]
            indexed_count = sum(sum(chunk.channel_count.values()) for chunk in chunks)
        elif self._is_ros1:
            # rosbags trusts the chunk count of the bag header.
            sizes = recovery.list_ros1_chunk_sizes(self._path)
            if len(sizes) != len(reader.chunks) or max(sizes) > recovery.MAX_CHUNK_BYTES:
                indexed_count = 0
        if counts.total() != indexed_count or not (indexed_count or self._path.suffix == ".db3"):
            raise ValueError("the index is incomplete")
        create_topic = recovery.create_ros1_topic if self._is_ros1 else Topic
        self._topics = {c.id: create_topic(str(c.topic), str(c.msgtype)) for c in connections}
        self._reader = reader
        return counts

    def _recover_messages(self) -> Counter[int]:
        """Copy the decodable messages to `_recovered`; return the count of each connection."""
        scanner, counts = recovery.FileScanner(self._path), Counter[int]()
        for row in scanner.scan_file():
            time, connection, _ = row
            counts[connection] += 1
            topic = scanner.topics.get(connection)
            if time < 2**63 and (topic is None or topic.type in MESSAGE_DEFINITIONS):
                self._recovered.execute("INSERT INTO messages VALUES (?, ?, ?)", row)
        self._reader, self._topics = None, scanner.topics | self._topics
        self.is_corrupt |= scanner.is_corrupt
        return counts

    def _read_rows(self, connection_ids: Collection[int]) -> recovery.Rows:
        last_time = -(2**63)
        if self._reader is not None:
            connections = [c for c in self._reader.connections if c.id in connection_ids]
            try:
                for connection, time, data in self._reader.messages(connections):
                    if not isinstance(data, bytes) or not last_time <= time < 2**63:
                        raise ValueError("corrupt row")
                    yield (last_time := time), connection.id, data
                return
            except Exception:  # The index is intact but a chunk is not: continue after it.
                self.is_corrupt = True
                self._recover_messages()
        condition = f"time > ? AND connection IN ({','.join('?' * len(connection_ids))})"
        query = f"SELECT * FROM messages WHERE {condition} ORDER BY time, rowid"
        yield from self._recovered.execute(query, (last_time, *connection_ids))


class Bag:
    """A directory of storage files, or one such file.

    Each file is opened separately: the directory reader of rosbags requires `metadata.yaml`, and
    silently omits a topic whose QoS differs from it.
    """

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self.path, self._notes = path, list[str]()
        paths, declared = self._find_files() if path.is_dir() else ([path], None)
        self._files = [StorageFile(file_path, stack) for file_path in paths]
        self.message_counts: Counter[Topic] = Counter()
        for file in self._files:
            self.message_counts.update(file.message_counts)
        if declared not in (None, count := self.message_counts.total()):
            self._notes.append(f"metadata.yaml declares {declared:,} messages; found {count:,}")

    @property
    def notes(self) -> list[str]:
        """The defects that have been found so far."""
        names = [file.name for file in self._files if file.is_corrupt]
        notes = [f"{name} is truncated or corrupt; its intact messages were read" for name in names]
        return [*notes, *dict.fromkeys(self._notes)]

    def read_messages(self, topics: Collection[Topic]) -> Iterator[BagMessage]:
        """Yield the messages on `topics` in time order. A short read is added to `notes`."""
        streams, count = [file.read_messages(topics) for file in self._files], 0
        for message in heapq.merge(*streams, key=itemgetter(0)):
            count += 1
            yield message
        if count != (declared := sum(self.message_counts[topic] for topic in topics)):
            self._notes.append(f"{count:,} of {declared:,} declared messages were read")

    def _find_files(self) -> tuple[list[Path], int | None]:
        """Return the storage files, and the message count that the metadata declares."""
        paths = [p for p in sorted(self.path.iterdir()) if p.suffix in BAG_SUFFIXES and p.is_file()]
        # Playing a compressed bag leaves a decompressed copy next to each file.
        files = {path.name.removesuffix(".zstd"): path for path in paths}
        if not files:
            raise InputError(f"{self.path} is a directory with no .mcap, .db3 or .bag file")
        listed, declared = _read_metadata(self.path / "metadata.yaml")
        if listed & files.keys():
            self._notes += [f"{name} is missing" for name in sorted(listed - files.keys())]
            for name in sorted(files.keys() - listed):
                self._notes.append(f"{name} was skipped: metadata.yaml does not list it")
                del files[name]
        return [files[name] for name in sorted(files, key=get_natural_sort_key)], declared


@contextmanager
def open_bag(path: Path) -> Iterator[Bag]:
    """Open the bag directory or storage file `path`. I/O errors become `InputError`."""
    try:
        with ExitStack() as stack:
            yield Bag(path, stack)
    except OSError as error:
        raise InputError(f"cannot read {error.filename or path}: {error.strerror}") from None
    except sqlite3.Error as error:
        raise InputError(f"cannot recover {path} to a temporary file: {error}") from None


def _read_metadata(path: Path) -> tuple[set[str], int | None]:
    """Return the declared file names and message count; neither if `path` is unreadable."""
    try:
        limits.check_limit(path.stat().st_size, 16 * limits.MAX_YAML_BYTES, f"bytes in {path}")
        loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
        metadata = yaml.load(path.read_bytes(), loader)["rosbag2_bagfile_information"]
        names = {Path(name).name.removesuffix(".zstd") for name in metadata["relative_file_paths"]}
        return names, int(metadata["message_count"])
    except (OSError, yaml.YAMLError, KeyError, TypeError, ValueError, RecursionError):
        return set(), None


def _prepare_file(path: Path, directory: Path) -> Path:
    """Return a link to or a decompressed copy of `path` in `directory`. `path` is not modified.

    rosbags selects the format by suffix, and does not escape the path in its SQLite URI.
    """
    source, signature = path, _read_signature(path)
    if signature.startswith(ZSTD_MAGIC):
        source = directory / "decompressed"
        # Corrupt input yields a truncated file, which is reported as such.
        with suppress(zstd.ZstdError, EOFError), zstd.open(path) as src, source.open("wb") as dst:
            shutil.copyfileobj(src, dst)
        signature = _read_signature(source)
    suffix = next((s for magic, s in _SUFFIXES.items() if signature.startswith(magic)), "")
    target = directory / f"storage{suffix}"
    journals = [Path(f"{source}{ending}") for ending in ("-wal", "-journal")]
    if journals := [file for file in journals if file.is_file() and file.stat().st_size]:
        # A crash left transactions in a journal. SQLite applies them to the copy when reading it.
        for original in (source, *journals):
            shutil.copyfile(original, f"{target}{original.name.removeprefix(source.name)}")
        with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(target)) as database:
            database.execute("PRAGMA journal_mode = DELETE")
    elif suffix:
        target.symlink_to(source.resolve())
    elif signature.startswith((b"#ROSRECORD V", b"#ROSLOG V", b"#ROSBAG V")):
        version = signature.partition(b" V")[2][:3].decode(errors="replace")
        raise InputError(f"{path} is a ROS 1 bag of format {version}, not 2.0: run `rosbag fix`")
    elif len(signature.rstrip(b"\0")) < len(SQLITE_MAGIC):
        target.write_bytes(b"\0")  # Truncated within the signature; mmap rejects an empty file.
    else:
        raise InputError(f"{path} is not a bag: expected an MCAP, SQLite or ROS 1 file signature")
    return target


def _read_signature(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(32)


def _convert_ros1_message(data: bytes, type_name: str) -> bytes:
    try:
        return bytes(load_typestore().ros1_to_cdr(data, type_name))
    except Exception:  # The generated converters raise several unrelated types.
        return b""

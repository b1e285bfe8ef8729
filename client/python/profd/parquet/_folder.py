"""The output folder, and how a session enters it whole.

    TABLE/host=HOST/profd-IDENTITY-PART.parquet
    _profd/NUMBER.json    a session's entry: its number, its label and its files
    _profd/staging/N      the Nth file of the session that is being written
    _profd/pending.json   its entry, once all of them are on disk

Whoever finds `pending.json` moves the files into place. Only files that an entry lists are removed.
"""

import contextlib
import dataclasses
import fcntl
import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from profd import _profctl

_NO_HOST = "__HIVE_DEFAULT_PARTITION__"
# Spark decodes each escape as a character and DuckDB as a byte, so only ASCII is escaped.
_UNSAFE = r"[^A-Za-z0-9._\-\x80-\U0010ffff]"
# Both guess a partition's type before they decode it, so one escape keeps `007` or `null` text.
_LOOKS_TYPED = r"^(?:[0-9._-]|(?=(?ai:null|nan|inf|infinity|epoch)$).)"


def partition(host: str | None) -> str:
    if not host:
        return f"host={_NO_HOST}"
    return "host=" + re.sub(f"{_LOOKS_TYPED}|{_UNSAFE}", lambda at: f"%{ord(at[0]):02X}", host)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@dataclasses.dataclass
class Entry:
    identity: str
    number: int
    label: str
    files: list[str]
    last_ts: int = 0

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls(**json.loads(path.read_text()))
        except (ValueError, TypeError) as error:
            raise _profctl.Error(f"{path} is damaged; write to a new folder") from error


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._root = Path(path)
        self._own = self._root / "_profd"
        self._staging = self._own / "staging"
        self._pending = self._own / "pending.json"
        self._entries: dict[str, Entry] = {}

    def __enter__(self) -> Self:
        if not self._own.exists() and any(self._root.glob("sessions/*/profd-*.parquet")):
            raise _profctl.Error(f"{self._own} is gone, so ids could clash; write to a new folder")
        self._own.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            lock = stack.enter_context((self._own / "lock").open("a"))
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                _profctl.warn(f"waiting for another writer of {self._root}")
                fcntl.flock(lock, fcntl.LOCK_EX)
            entries = map(Entry.read, self._own.glob("[0-9]*.json"))
            self._entries = {entry.identity: entry for entry in entries}
            self._settle()
            self._unlock = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._unlock:
            self._settle()

    def _others(self, identity: str) -> Iterator[Entry]:
        return (entry for entry in self._entries.values() if entry.identity != identity)

    def entry_of(self, identity: str) -> Entry | None:
        return self._entries.get(identity)

    def others_have(self, entry: Entry, table: str) -> bool:
        names = (name for other in self._others(entry.identity) for name in other.files)
        return any(name.startswith(f"{table}/") for name in names)

    def _new_entry(self, identity: str, label: str) -> Entry:
        if identity in self._entries:
            number = self._entries[identity].number
        else:
            number = 1 + max((entry.number for entry in self._entries.values()), default=-1)
        labels = {entry.label for entry in self._others(identity)}
        while label in labels:
            label += f"#{number}"
        return Entry(identity, number, label, [])

    @contextlib.contextmanager
    def adding(self, identity: str, label: str) -> Iterator[Entry]:
        """The files that the block stages replace the session's earlier ones, unless it fails."""
        self._settle()
        self._staging.mkdir()
        entry = self._new_entry(identity, label)
        yield entry
        (self._staging / "entry").write_text(json.dumps(dataclasses.asdict(entry)))
        for path in self._staging.iterdir():
            _sync(path)
        for name in entry.files:
            (self._root / name).parent.mkdir(parents=True, exist_ok=True)
        (self._staging / "entry").rename(self._pending)
        self._settle()

    def stage(self, entry: Entry, table: str, host: str | None, part: int) -> Path:
        entry.files.append(f"{table}/{partition(host)}/profd-{entry.identity}-{part}.parquet")
        return self._staging / str(len(entry.files) - 1)

    def _settle(self) -> None:
        """Publish a session that is whole, and drop one that is not. It may be cut and repeated."""
        if self._pending.exists():
            entry = Entry.read(self._pending)
            earlier = self._entries.get(entry.identity, entry)
            for name in set(earlier.files) - set(entry.files):
                (self._root / name).unlink(missing_ok=True)
            for index, name in enumerate(entry.files):
                if (self._staging / str(index)).exists():
                    (self._staging / str(index)).replace(self._root / name)
            self._entries[entry.identity] = entry
            self._pending.replace(self._own / f"{entry.number}.json")
        if self._staging.exists():
            shutil.rmtree(self._staging)

"""A connection that notices when its session has gone on in a new file."""

import os
import sqlite3
from typing import Any, Self


class SessionCursor(sqlite3.Cursor):
    def execute(self, sql: str, parameters: Any = (), /) -> Self:
        if isinstance(self.connection, SessionConnection):
            self.connection.check_file()
        return super().execute(sql, parameters)


class SessionConnection(sqlite3.Connection):
    """The old file stays readable, so without the check a new query would only seem up to date."""

    def watch(self, path: str) -> None:
        self._path = path
        self._file = os.stat(path)

    def check_file(self) -> None:
        try:
            has_moved = not os.path.samestat(self._file, os.stat(self._path))
        except OSError:
            return
        # A transaction is of one moment anyway.
        if has_moved and not self.in_transaction:
            raise sqlite3.OperationalError(
                f"{self._path} is a new file now, and this connection has the old one, which gets "
                "no more events; call profd.connect again, and leave no cursor half read"
            )

    def cursor(self, factory: Any = SessionCursor) -> Any:
        return super().cursor(factory)

    def execute(self, sql: str, parameters: Any = (), /) -> sqlite3.Cursor:
        cursor: sqlite3.Cursor = self.cursor()
        return cursor.execute(sql, parameters)

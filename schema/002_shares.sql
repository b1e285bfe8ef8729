-- Format version 2: jobs have fair shares of a rolling session's budget.

PRAGMA user_version = 2;

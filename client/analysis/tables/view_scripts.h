/* The files of client/analysis/sql/, each of which has CREATE VIEW statements. Ended by NULL. */
#pragma once

/* Those at its top, which any SQLite can run over a plain export. */
extern const char *const portable_view_scripts[];

/* Those in its folders, which need a session and profd's tables and functions. */
extern const char *const session_view_scripts[];

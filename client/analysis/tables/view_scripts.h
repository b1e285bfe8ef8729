/* The files of client/analysis/sql/. Each list is ended by NULL. */
#pragma once

/* Those at its top, which any SQLite can run over a plain export. */
extern const char *const portable_view_scripts[];

/* Those in its folders, which need a session and profd's tables and functions. */
extern const char *const session_view_scripts[];

/* Those in doctor/, which are run as they are. What they create lasts for one examination. */
extern const char *const doctor_scripts[];

/* Room on disk that is given back however the process ends. */
#pragma once

/* TMPDIR, or else one that is seldom in memory. */
const char *temporary_folder(void);

/* An empty file without a name, to read and write. -1 with errno if there can be none. */
int temporary_file_open(const char *folder);

/* Writing a selection of a session to a file, or to several. */
#pragma once

#include "client/formats/files/export_format.h"

/* ---- Formats, and the names of their files ---- */

extern const struct export_format *const export_formats[]; /* ended by NULL */
extern const struct export_format chrome_format;
extern const struct export_format folded_format;
extern const struct export_format pprof_format;
extern const struct export_format sqlite_format;
extern const struct file_type html_file;

/* Such as "chrome, perfetto or sqlite". Good until the next call. */
const char *export_format_names(const char *between, const char *before_last);

/* By the path's extension. NULL if that is of none. */
const struct export_format *export_format_for(const char *path);

/* For a name that no format has: the one that was most likely meant. */
const struct export_format *export_format_nearest(const char *path);

/* An extension that is not known passes only if the user chose the type. */
int file_name_check(const char *path, const struct file_type *type, bool was_chosen,
                    struct notices *notices);

/* trace.json.gz gives trace-0001.json.gz. */
void file_name_append_numbered(struct buffer *numbered, const char *path, size_t number);

/* ---- One file ---- */

/* Writes the job's output, puts it in place and fills in the result. */
int export_file(const struct export_format *format, const struct export_job *job);

/* The same in two halves. Between them the file has its size, and can still be discarded. */
int export_write(const struct export_format *format, const struct export_job *job);
int export_publish(const struct export_format *format, const struct export_job *job);

void export_result_free(struct export_result *result);

#define AUTO_EXPORT_RESULT CLEANUP(export_result_free) struct export_result

/* ---- Several ---- */

/* Called as soon as each file is in place, which is the time to show the notices so far. */
typedef void export_listener(struct export_result *result);

struct series_request {
    const struct export_format *format;
    const char *path; /* which each file has with its number */
    enum split_unit {
        SPLIT_BY_TIME,
        SPLIT_BY_STEPS,
        SPLIT_BY_SIZE,
    } unit;
    int64_t amount; /* of that in each file */
    export_listener *on_file;
    unsigned states; /* as in a job */
};

/* The selection as adjacent windows, each an ordinary export. */
int export_series(struct session *session, const struct selection *selection,
                  const struct series_request *request, struct notices *notices);

/* A folder with a Chrome trace for each rank, as HolisticTraceAnalysis reads them. */
int export_ranks(struct session *session, const struct selection *selection, const char *path,
                 export_listener *on_file, struct notices *notices);

/* Appends the end of an export's command: that window, into `name`.json. */
void append_export_window(struct buffer *command, struct time_range window, const char *name);

/* Puts into words what the scan of the libraries has found. */
#include "client/analysis/doctor/libraries/library_scan.h"

/* Each goes on from the process's name, and returns the advice. */
typedef const char *wording(struct buffer *summary, struct rows *row);

static const char *say_two_versions(struct buffer *summary, struct rows *row)
{
    buffer_printf(summary, " loaded two versions of %s: %s and %s", row_text(row, "cause"),
                  row_text(row, "other_path"), row_text(row, "path"));
    return "calls may reach either, so rebuild their users against one; LD_DEBUG=files says who "
           "asks for each";
}

static const char *say_two_runtimes(struct buffer *summary, struct rows *row)
{
    buffer_printf(summary, " loaded two OpenMP runtimes: %s and %s", row_text(row, "other_path"),
                  row_text(row, "path"));
    return "each keeps its own team of threads, so install builds that share one runtime; "
           "LD_DEBUG=files says who asks for each";
}

static const char *say_shadowed(struct buffer *summary, struct rows *row)
{
    buffer_printf(summary, " loaded %s, which shadows the different %s that comes with %s",
                  row_text(row, "path"), row_text(row, "other_path"),
                  file_name_of(row_text(row, "needed_by")));
    return "take the first one's folder out of LD_LIBRARY_PATH and LD_PRELOAD, or remove the stale "
           "file; if another package loads it, import that one later";
}

static const char *say_replaced(struct buffer *summary, struct rows *row)
{
    buffer_printf(summary, " loaded %s, which was replaced on disk while in use",
                  row_text(row, "path"));
    return "restart the job, as it runs the old build and its new workers get the new one; install "
           "upgrades into a new folder";
}

static const char *say_replaced_afterwards(struct buffer *summary, struct rows *row)
{
    buffer_printf(summary, " loaded %s, which was replaced on disk after the process ended",
                  row_text(row, "path"));
    return "record again if the new build is the one that matters, as this session shows the old "
           "one";
}

static const char *say_ranks_differ(struct buffer *summary, struct rows *row)
{
    buffer_printf(summary, " loaded another build of %s (%.12s) than rank %s, which has %s (%.12s)",
                  row_text(row, "path"), row_text(row, "build_id"), row_text(row, "other_rank"),
                  row_text(row, "other_path"), row_text(row, "other_build_id"));
    return "give all ranks the same image or environment, and the same LD_LIBRARY_PATH";
}

static wording *wording_of(const char *problem)
{
    static const struct {
        const char *problem;
        wording *say;
    } wordings[] = {
        {"two_versions", say_two_versions},
        {"two_openmp_runtimes", say_two_runtimes},
        {"shadowed", say_shadowed},
        {"replaced", say_replaced},
        {"replaced_afterwards", say_replaced_afterwards},
        {"ranks_differ", say_ranks_differ},
    };
    size_t index = 0;
    while (index < COUNT_OF(wordings) - 1 && strcmp(wordings[index].problem, problem) != 0)
        index++;
    return wordings[index].say;
}

static void add_finding(struct doctor *doctor, struct rows *row)
{
    struct sql *sql = doctor->sql;
    struct finding *finding = findings_add(doctor->findings, "library_conflict");
    int64_t ts = MAX(row_int(row, "ts"), doctor->selection->from);
    finding->window = (struct time_range){ts - SECOND, ts + 5 * SECOND};
    finding_name_process(finding, doctor, row_int(row, "process_id"),
                         row_int(row, "most_processes"));
    buffer_append_string(&finding->advice,
                         wording_of(row_text(row, "problem"))(&finding->summary, row));
    finding_add_columns(finding, row, "problem");
    if (row_int(row, "libraries") == 1)
        return;
    buffer_printf(&finding->summary, "; there are %s such libraries", row_text(row, "libraries"));
    ROWS(all, sql,
         "SELECT path, build_id, other_path, other_build_id, processes FROM"
         " doctor_library_problems WHERE problem = ? AND cause = ?"
         " ORDER BY processes DESC, path LIMIT 10",
         sql_string(row_text(row, "problem")), sql_string(row_text(row, "cause")));
    finding_add_list(finding, "all", all);
}

void check_library_conflict(struct doctor *doctor)
{
    struct sql *sql = doctor->sql;
    library_scan_run(doctor);
    ROWS(rows, sql, "SELECT * FROM doctor_library_conflicts LIMIT " MOST_FINDINGS);
    while (rows_next(rows))
        add_finding(doctor, rows);
}

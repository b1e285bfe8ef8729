#include "tests/support/serial_job.h"

struct process serial_job_start(int threads, int digits)
{
    return process_start(WORDS(PROGRAM("serial_job"), format("%d", threads), format("%d", digits)));
}

void serial_job_settle(struct process *job)
{
    wait_until(puppet_do(job, "flush 1000") == 0);
}

static int64_t next_number(const char **row)
{
    char *end = NULL;
    int64_t number = strtoll(*row, &end, 10);
    *row = end + (*end == ',');
    return number;
}

int64_t assert_accounted_for(const char *condition, int64_t emitted)
{
    /* A span whose argument found no room is kept, and only the argument counts as lost. */
    const char *row = query_in(
        "s", format("SELECT * FROM (SELECT count(*), count(serial), count(DISTINCT id),"
                    "  count(DISTINCT serial * 1000 + process_id)"
                    "  FROM (SELECT id, process_id, CAST(args ->> 'serial' AS INTEGER) AS serial"
                    "   FROM spans WHERE name = 'work' AND NOT open AND %s)),"
                    " (SELECT ifnull(sum(events * (reason != 'arguments')), 0),"
                    "  ifnull(sum(events * (reason = 'arguments')), 0)"
                    "  FROM losses WHERE process_id IS NULL OR %s)",
                    condition, condition));
    int64_t stored = next_number(&row);
    int64_t numbered = next_number(&row);
    int64_t ids = next_number(&row);
    int64_t serials = next_number(&row);
    int64_t lost = next_number(&row);
    int64_t lost_arguments = next_number(&row);
    cr_assert_eq(serials, numbered, "%" PRId64 " are stored twice", numbered - serials);
    cr_assert_eq(ids, stored);
    cr_assert_eq(stored + lost, emitted,
                 "%" PRId64 " stored + %" PRId64 " lost, of %" PRId64 "; losses: %s", stored, lost,
                 emitted,
                 query_in("s", "SELECT reason, pid, sum(events) FROM losses GROUP BY 1, 2"));
    cr_assert_eq(numbered + lost_arguments, stored);
    assert_query("PRAGMA integrity_check", "ok");
    return lost;
}

struct process serial_job_start_recorded(void)
{
    setenv("PROFD_BLOCK", "1", 1);
    profctl("start", "s");
    struct process job = serial_job_start(2, 0);
    puppet_do(&job, "emit 100");
    serial_job_settle(&job);
    return job;
}

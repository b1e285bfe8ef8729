/* Whether a span is stuck: the one rule behind the doctor's `hang` and top's `stuck`. */
#pragma once

#include "client/analysis/doctor/rule.h"

/* What came before the span. Each is 0 if too little did. */
struct usual_times {
    int64_t median;
    int64_t longest;
    int64_t step;
    bool is_known; /* whether its name has ended often enough for a median */
};

/* It looks only at the span's process, name and start. */
struct usual_times usual_times_of(struct sql *sql, const struct running_span *span);

/* When the process's first steady step began; INT64_MIN if it has none. */
int64_t end_of_warm_up(struct sql *sql, int64_t process_id);

/* The end of a query for the spans that end between two times, ?1 and ?2. The collector runs in a
 * loop that only waits, too. */
#define ENDING_BETWEEN                                                                             \
    "(?1, ?2) WHERE NOT open AND ts + dur > ?1 AND ts + dur < ?2 AND category <> 'gc'"

/* When the `stall` trigger that saved this session fired for the process; 0 if none did. */
int64_t stall_trigger_ts(struct sql *sql, int64_t process_id);

/* Whether another rank of its job works without stepping, as in an evaluation that the rest wait
 * for. That is judged by the end of the process's wait. */
bool peer_works_alone(struct reader *reader, int64_t process_id, int64_t since, int64_t moment);

/* `usual` is whole only if the span is stuck. */
bool span_is_stuck(struct reader *reader, const struct running_span *span,
                   struct usual_times *usual);

/* ---- stall_samples.c. `since` is when the process last made progress. ---- */

#define LEAST_STANDSTILL (8 * SECOND)

/* Whether its main thread does work that records nothing, such as a save or a compilation. */
bool samples_show_work(struct reader *reader, int64_t process_id, int64_t since, int64_t moment);

/* That, or it is Python, which has many short waits, and this one is young. */
bool samples_ask_for_patience(struct reader *reader, int64_t process_id, int64_t since,
                              int64_t moment);

/* Whether its main thread has been in one place for LEAST_STANDSTILL, while nothing else in its job
 * moved. If so it sets `since`. */
bool samples_show_standstill(struct reader *reader, int64_t process_id, int64_t moment,
                             int64_t *since);

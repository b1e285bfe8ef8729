/* Which dumps outlive their detail: one of each long wait, and the news of its end. Anyone may ask
 * for dumps as often as they like, and those must not push steps and errors out of the outline. */
#include "schema/writer/state.h"

#include "proto/wire/native_text.h"
#include "proto/wire/wire_limits.h"

#define LONG_WAIT SECOND

/* Before compression. Both leave room to spare for the dumps that a job takes by itself. */
#define BYTES_A_DAY ((int64_t)(16 * MIB))
#define MOST_SAVED_BYTES ((int64_t)(4 * MIB))

static int64_t time_to_earn(int64_t bytes)
{
    return bytes * (DAY / BYTES_A_DAY);
}

static void note_wait(struct writer *writer, struct lasting_dumps *lasting,
                      const struct event *dump, int64_t lasting_ts)
{
    int64_t *wait =
        check_allocated(writer, hash_map_put(&lasting->waits, MAP_KEY(dump->thread_id, 0)));
    if (wait)
        *wait = lasting_ts;
}

static bool admit_wait(struct writer *writer, struct lasting_dumps *lasting,
                       const struct event *dump, int64_t waited, size_t bytes)
{
    const int64_t *wait = hash_map_get(&lasting->waits, MAP_KEY(dump->thread_id, 0));
    int64_t earlier = wait ? *wait : 0;
    int64_t since = dump->ts - waited;
    if (earlier != 0 && since <= earlier)
        return false;
    bool is_affordable = lasting->paid_until - dump->ts < time_to_earn(MOST_SAVED_BYTES);
    /* If the end of the wait before it was lost, only this dump can say that it is over. */
    if (earlier != 0 || (waited >= LONG_WAIT && is_affordable)) {
        lasting->paid_until = MAX(lasting->paid_until, dump->ts) + time_to_earn((int64_t)bytes);
        lasting->paid_until = MIN(lasting->paid_until, dump->ts + DAY);
        note_wait(writer, lasting, dump, dump->ts);
        return true;
    }
    if (since + LONG_WAIT > lasting->known_from)
        note_wait(writer, lasting, dump, 0);
    return false;
}

bool lasting_dumps_admit(struct writer *writer, struct lasting_dumps *lasting,
                         const struct event *dump, struct text native, size_t stack_bytes)
{
    if (lasting->known_from == 0 || lasting->waits.count > 2 * (size_t)MAX_SAMPLED_THREADS) {
        hash_map_free(&lasting->waits);
        lasting->waits = HASH_MAP_OF(int64_t);
        lasting->known_from = dump->ts;
    }
    if (native_text_duration(native, NATIVE_LEFT) < 0) {
        int64_t waited = native_text_duration(native, NATIVE_WAITED);
        return waited >= 0 && admit_wait(writer, lasting, dump, waited, native.size + stack_bytes);
    }
    /* In doubt an end is kept, or its wait would seem to go on for ever. */
    const int64_t *wait = hash_map_get(&lasting->waits, MAP_KEY(dump->thread_id, 0));
    bool is_needed = !wait || *wait != 0;
    hash_map_remove(&lasting->waits, MAP_KEY(dump->thread_id, 0));
    return is_needed;
}

#include "schema/session/waits.h"

#include "proto/wire/native_text.h"
#include "schema/session/gaps.h"

struct thread {
    int64_t process_id;
    int64_t wait_ts; /* of its last dump before the window, if that wait went on; else 0 */
    bool is_past;    /* a dump after the window has been met */
};

bool waits_may_lack_ends(struct reader *reader, int64_t process_id, struct time_range time)
{
    struct selection window = selection_at(&SELECT_ALL, time.from, time.to);
    size_t count = 0;
    AUTO_FREE struct gap *gaps = gaps_find(reader, &window, &count);
    for (size_t index = 0; gaps && index < count; index++) {
        if ((gaps[index].process_id == 0 || gaps[index].process_id == process_id) &&
            !(loss_reason_named(gaps[index].reason)->traits &
              (LOSS_NO_HOLE | LOSS_OF_GPU | LOSS_OF_SAMPLES)))
            return true;
    }
    return false;
}

static void add(struct reader *reader, struct hash_map *dumps, int64_t thread_id, int64_t ts)
{
    sql_check_memory(&reader->sql, hash_map_put(dumps, MAP_KEY(thread_id, ts)));
}

void waits_find_beside(struct reader *reader, const struct selection *selection,
                       struct hash_map *dumps)
{
    CLEANUP(hash_map_free) struct hash_map threads = HASH_MAP_OF(struct thread);
    struct selection always = selection_at(selection, SELECT_ALL.from, SELECT_ALL.to);
    CLEANUP(sample_walk_end) struct sample_walk walk;
    sample_walk_start(&walk, reader, &always, EVENT_STACK_DUMP, 0);
    for (struct sample_run dump; sample_walk_next(&walk, &dump);) {
        struct thread *thread = hash_map_put(&threads, MAP_KEY(dump.thread_id, 0));
        if (!sql_check_memory(&reader->sql, thread))
            return;
        int64_t waited = native_text_duration(dump.native, NATIVE_WAITED);
        thread->process_id = dump.process_id;
        if (dump.ts < selection->from) {
            thread->wait_ts = waited >= 0 ? dump.ts : 0;
        } else if (dump.ts >= selection->to && !thread->is_past) {
            thread->is_past = true;
            if (native_text_duration(dump.native, NATIVE_LEFT) >= 0 ||
                dump.ts - MAX(waited, 0) < selection->to)
                add(reader, dumps, dump.thread_id, dump.ts);
        }
    }
    MAP_FOR_EACH (const struct thread, entry, &threads) {
        struct time_range before = {entry.value->wait_ts, selection->from};
        if (before.from != 0 && !waits_may_lack_ends(reader, entry.value->process_id, before))
            add(reader, dumps, (int64_t)entry.key.first, before.from);
    }
}

#include "client/analysis/stats/profile.h"

void profile_add_run(struct profile *profile, struct reader *reader, const struct sample_run *run)
{
    int stack = string_table_intern(&profile->stacks, run->stack);
    profile->places.value_size = sizeof(size_t);
    bool keeps_gil = run->holds_gil && (run->state == STATE_BLOCKED || run->state == STATE_UNKNOWN);
    struct map_key key =
        MAP_KEY(((uint64_t)run->thread_id * STATE_END + run->state) * 2 + keeps_gil,
                (uint64_t)run->system_call_id << 32 | (uint32_t)stack);
    size_t *place =
        stack >= 0 && ARRAY_RESERVE(profile->entries, profile->capacity, profile->count + 1)
            ? hash_map_put(&profile->places, key)
            : NULL;
    if (!place) {
        sql_check_memory(&reader->sql, false);
        return;
    }
    if (*place == 0) {
        profile->entries[profile->count++] = (struct profile_entry){
            run->process_id, run->thread_id, stack, run->system_call_id, run->state, keeps_gil};
        *place = profile->count;
    }
    struct profile_entry *entry = &profile->entries[*place - 1];
    entry->time = saturating_add(entry->time, run->weight);
    entry->samples += (double)run->weight / (double)run->period;
    profile->period = MAX(profile->period, run->period);
    profile->has_summary |= run->is_summary;
}

void profile_add(struct profile *profile, struct reader *reader, const struct selection *selection)
{
    CLEANUP(sample_walk_end) struct sample_walk walk;
    sample_walk_start(&walk, reader, selection, EVENT_SAMPLES, 0);
    for (struct sample_run run; sample_walk_next(&walk, &run);) {
        if (run.weight > 0)
            profile_add_run(profile, reader, &run);
    }
}

struct stack profile_stack(struct profile *profile, struct reader *reader, int64_t stack)
{
    return frame_table_read(&profile->frames, reader,
                            string_table_get(&profile->stacks, (size_t)stack));
}

void profile_free(struct profile *profile)
{
    free(profile->entries);
    string_table_free(&profile->stacks);
    hash_map_free(&profile->places);
    frame_table_free(&profile->frames);
    *profile = (struct profile){0};
}

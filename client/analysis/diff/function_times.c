/* How long each rank's functions took for each step, by its stack samples. */
#include "client/analysis/diff/stages.h"

#include "client/analysis/stats/idle_threads.h"
#include "client/analysis/stats/step_list.h"

/* Of one function on one rank. */
struct function_sums {
    struct stack_frame frame;
    double times[MOST_BLOCKS];
    double sampling_variance; /* of their sum */
    struct hot_line lines[MOST_HOT_LINES];
};

struct sampling {
    struct diff *diff;
    struct diff_side *side;
    struct reader *reader;
    struct idle_threads idle;
    struct frame_table frames;
    struct string_table stacks;
    struct stack_owner *owners; /* of each of those */
    size_t owner_capacity;
    struct hash_map sums;          /* by rank and function */
    struct hash_map last_function; /* by thread */
    /* The rest is of one rank. */
    struct rank *rank;
    struct step_list stretches; /* of steps that follow each other in a block */
    struct buffer blocks;       /* a byte for each of those */
};

static void sampling_free(struct sampling *sampling)
{
    idle_threads_free(&sampling->idle);
    frame_table_free(&sampling->frames);
    string_table_free(&sampling->stacks);
    free(sampling->owners);
    hash_map_free(&sampling->sums);
    hash_map_free(&sampling->last_function);
    free(sampling->stretches.steps);
    buffer_free(&sampling->blocks);
}

static void add_stretch(struct sampling *sampling, int64_t from, int64_t to, size_t block)
{
    struct step_list *list = &sampling->stretches;
    size_t last = list->count - 1;
    if (list->count > 0 && list->steps[last].to == from &&
        sampling->blocks.data[last] == (char)block) {
        list->steps[last].to = to;
        return;
    }
    buffer_append_byte(&sampling->blocks, (char)block);
    diff_check_memory(sampling->diff, !sampling->blocks.failed && step_list_add(list, from, to));
}

static void enter_rank(struct sampling *sampling, struct rank *rank)
{
    sampling->rank = rank;
    sampling->stretches.count = 0;
    buffer_clear(&sampling->blocks);
    if (!sampling->diff->is_by_step) {
        add_stretch(sampling, rank->extent.from, rank->extent.to, 0);
        return;
    }
    for (size_t index = 0; index < rank->step_count && !sampling->diff->lacks_memory; index++)
        add_stretch(sampling, rank->steps[index].from, rank->steps[index].to,
                    block_of(index, rank->step_count));
}

/* NULL if memory ran out. */
static const struct stack_owner *owner_of(struct sampling *sampling, struct text stack)
{
    size_t known = sampling->stacks.count;
    int index = ARRAY_RESERVE(sampling->owners, sampling->owner_capacity, known + 1)
                    ? string_table_intern(&sampling->stacks, stack)
                    : -ENOMEM;
    if (!diff_check_memory(sampling->diff, index >= 0))
        return NULL;
    if ((size_t)index == known)
        sampling->owners[index] =
            stack_owner_of(frame_table_read(&sampling->frames, sampling->reader, stack));
    return &sampling->owners[index];
}

/* Gives the part of its time that is in steps. A summary's is spread evenly. */
static double spread_over_blocks(struct sampling *sampling, const struct sample_run *run,
                                 double *times)
{
    struct step_list *list = &sampling->stretches;
    double inside = 0;
    int64_t end = run->ts + run->dur;
    for (size_t place = step_list_find(list, run->ts);
         place < list->count && list->steps[place].from < end; place++) {
        int64_t overlap = MIN(end, list->steps[place].to) - MAX(run->ts, list->steps[place].from);
        double time = (double)overlap * ((double)run->weight / (double)run->dur);
        times[(size_t)sampling->blocks.data[place]] += time;
        inside += time;
    }
    return inside;
}

/* Each time that a thread is found to have entered a function adds a period's square to the
 * variance. That is the binomial's for brief calls, and far less for a long one. */
static double variance_of(struct sampling *sampling, const struct sample_run *run,
                          int64_t function_id, double time)
{
    int64_t *last = hash_map_put(&sampling->last_function, MAP_KEY(run->thread_id, 0));
    if (!diff_check_memory(sampling->diff, last))
        return 0;
    bool has_entered = *last != function_id;
    *last = function_id;
    double period = (double)run->period;
    return run->is_summary ? time * period : has_entered * period * period;
}

static void add_run(struct sampling *sampling, const struct sample_run *run)
{
    const struct stack_owner *owner = owner_of(sampling, run->stack);
    if (!owner || owner->frame.function_id == 0)
        return;
    sampling->rank->recorded |= 1U << SECTION_FUNCTION;
    if (thread_is_idle(&sampling->idle, run->thread_id, run->state, run->holds_gil, owner)) {
        variance_of(sampling, run, 0, 0);
        return;
    }
    struct function_sums *sums = hash_map_put(
        &sampling->sums, MAP_KEY(sampling->rank - sampling->side->ranks, owner->frame.function_id));
    if (!diff_check_memory(sampling->diff, sums))
        return;
    double time = spread_over_blocks(sampling, run, sums->times);
    if (time == 0)
        return;
    sums->frame = owner->frame;
    sums->sampling_variance += variance_of(sampling, run, owner->frame.function_id, time);
    hot_lines_add(sums->lines, owner->frame.line, time);
}

static void add_function(struct diff *diff, struct rank *rank, const struct function_sums *sums)
{
    size_t steps = steps_of(diff, rank);
    struct function_timing function = {
        timing_of_estimate(sums->times, sums->sampling_variance, steps)};
    function.timing.key =
        diff_key(diff, (struct key){SECTION_FUNCTION, sums->frame.file, sums->frame.function});
    memcpy(function.lines, sums->lines, sizeof function.lines);
    hot_lines_complete(function.lines, steps);
    diff_check_memory(diff, function.timing.key >= 0 &&
                                ARRAY_PUSH(rank->functions, rank->function_capacity,
                                           rank->function_count, function));
}

void side_measure_functions(struct diff *diff, struct diff_side *side,
                            const struct selection *selection)
{
    struct reader *reader = &side->input.session->reader;
    CLEANUP(sampling_free)
    struct sampling sampling = {diff,
                                side,
                                reader,
                                {reader, selection},
                                .sums = HASH_MAP_OF(struct function_sums),
                                .last_function = HASH_MAP_OF(int64_t)};
    CLEANUP(sample_walk_end) struct sample_walk walk;
    sample_walk_start(&walk, reader, selection, EVENT_SAMPLES, 0);
    for (struct sample_run run; !diff->lacks_memory && sample_walk_next(&walk, &run);) {
        struct rank *rank = side_rank_of(side, run.process_id);
        if (rank && rank != sampling.rank)
            enter_rank(&sampling, rank);
        if (rank && run.weight > 0 && !diff->lacks_memory)
            add_run(&sampling, &run);
    }
    MAP_FOR_EACH (struct function_sums, entry, &sampling.sums) {
        if (entry.value->frame.function_id != 0)
            add_function(diff, &side->ranks[entry.key.first], entry.value);
    }
}

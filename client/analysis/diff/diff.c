#include "client/analysis/diff/stages.h"

#include "client/analysis/session/gap_notices.h"
#include "client/analysis/session/launches.h"
#include "client/analysis/tables/session_sql.h"

static bool misses_only_samples(const struct gap *gaps, size_t count)
{
    for (size_t index = 0; index < count; index++) {
        if (!(loss_reason_named(gaps[index].reason)->traits & LOSS_OF_SAMPLES))
            return false;
    }
    return count > 0;
}

static void report_gaps(const struct diff_side *side, struct notices *notices)
{
    struct reader *reader = &side->input.session->reader;
    SQL_ROWS pin = reader_pin(reader);
    CLEANUP(notices_free) struct notices gaps = {0};
    size_t count = 0;
    AUTO_FREE struct gap *found = gaps_find(reader, side->input.selection, &count);
    bool has_steps = SQL_INT(&reader->sql, 0, "SELECT 1 FROM steps WHERE NOT open");
    size_t kept = 0;
    /* Operations are measured in whole steps alone. */
    for (size_t index = 0; index < count; index++) {
        if (!gap_is_thinned(&found[index]) || !has_steps)
            found[kept++] = found[index];
    }
    count = kept;
    gaps_report(found, count, &gaps);
    size_t size_of_losses = gaps.lines.size;
    gaps_report_collectors(reader, side->input.selection, &gaps);
    bool is_of_samples = misses_only_samples(found, count) && gaps.lines.size == size_of_losses;
    if (gaps.lines.size > 0)
        NOTICE(notices, "%c (%s) is incomplete, so its %s may seem to take less than they did:",
               side->letter, side->input.name, is_of_samples ? "functions" : "operations");
    buffer_append(&notices->lines, gaps.lines.data, gaps.lines.size);
}

/* B's is the same program as A's, if it has that. */
static struct launch *launch_to_compare(const struct diff *diff, const struct launches *launches)
{
    for (struct launch *launch = launches->items; launch < launches->items + launches->count;
         launch++) {
        if (launch->has_steps == launches->items->has_steps &&
            text_equal(buffer_text(&launch->command), buffer_text(&diff->sides[0].command)))
            return launch;
    }
    return launches->items;
}

static void keep_to_one_launch(struct diff *diff, struct diff_side *side, struct notices *notices)
{
    struct session *session = side->input.session;
    CLEANUP(launches_free) struct launches launches = {0};
    launches_find(&launches, &session->reader);
    side->launch_count = launches.count;
    if (launches.count == 0)
        return;
    struct launch *taken = launch_to_compare(diff, &launches);
    buffer_append(&side->command, taken->command.data, taken->command.size);
    if (launches.count == 1)
        return;
    NOTICE(notices, "%c (%s) has %zu unrelated jobs, and only this one is compared: %s",
           side->letter, side->input.name, launches.count, buffer_string(&taken->description));
    NOTICE_MORE(notices, "The options in brackets choose another; --pid may list both sides':");
    launches_list(&launches, launches.count, taken, notices);
    side->of_launch = *side->input.selection;
    launch_narrow(taken, &session->reader, &side->of_launch, &side->processes);
    side->input.selection = &side->of_launch;
    session_enable_sql(session, &side->of_launch);
}

int diff_add_side(struct diff *diff, struct diff_input input, struct notices *notices)
{
    struct diff_side *side = &diff->sides[diff->side_count];
    *side = (struct diff_side){(char)('A' + diff->side_count++), input,
                               .rank_of_process = HASH_MAP_OF(size_t), .first_step = INT64_MAX,
                               .last_step = INT64_MIN};
    session_enable_sql(input.session, input.selection);
    keep_to_one_launch(diff, side, notices);
    report_gaps(side, notices);
    side_find_ranks(diff, side);
    if (side->rank_count == 0 && !side_sql(side)->error)
        return FAIL_WITH_NOTICE(notices, -ENOENT,
                                "there is nothing to compare: no process was recorded in %s%s",
                                input.window->is_given ? "that window of " : "", input.name);
    return session_check(input.session, notices);
}

int diff_compare(struct diff *diff, struct notices *notices)
{
    bool a_has_steps = diff->sides[0].step_count > 0;
    bool b_has_steps = diff->sides[1].step_count > 0;
    diff->is_by_step = a_has_steps && b_has_steps;
    if (!diff->is_by_step)
        NOTICE(&diff->notes,
               "%s no whole steps, so totals are compared, and their noise is unknown.",
               a_has_steps   ? "B has"
               : b_has_steps ? "A has"
                             : "A and B have");
    for (struct diff_side *side = diff->sides; side < diff->sides + 2; side++) {
        side_measure(diff, side, notices);
        side_find_facts(diff, side);
        if (side_sql(side)->error)
            return session_check(side->input.session, notices);
        reader_shed_memory(&side->input.session->reader);
    }
    for (struct diff_side *side = diff->sides; side < diff->sides + 2; side++) {
        side_take_account(diff, side);
        if (side_sql(side)->error)
            return session_check(side->input.session, notices);
        reader_shed_memory(&side->input.session->reader);
    }
    if (!diff->lacks_memory) {
        diff_pair_ranks(diff);
        diff_pair_functions(diff);
        diff_compare_timings(diff);
        diff_explain_steps(diff);
        diff_compare_facts(diff);
        diff_complete_rows(diff);
    }
    return diff->lacks_memory || diff->notes.lines.failed
               ? FAIL_WITH_NOTICE(notices, -ENOMEM, "out of memory")
               : 0;
}

void diff_free(struct diff *diff)
{
    for (struct diff_side *side = diff->sides; side < diff->sides + 2; side++) {
        for (size_t index = 0; index < side->rank_count; index++) {
            free(side->ranks[index].processes);
            free(side->ranks[index].steps);
            free(side->ranks[index].timings);
            free(side->ranks[index].functions);
            free(side->ranks[index].shares);
            free(side->ranks[index].facts);
        }
        free(side->ranks);
        hash_map_free(&side->rank_of_process);
        hash_map_free(&side->processes);
        buffer_free(&side->command);
    }
    for (size_t index = 0; index < diff->row_count; index++) {
        struct diff_row *row = &diff->rows[index];
        buffer_free(&row->ranks);
        for (size_t side = 0; side < 2; side++) {
            buffer_free(&row->values[side]);
            buffer_free(&row->build_ids[side]);
            buffer_free(&row->versions[side]);
        }
    }
    free(diff->rows);
    free(diff->pairs);
    string_table_free(&diff->keys);
    string_table_free(&diff->values);
    notices_free(&diff->notes);
}

/* The table `process_accounts`, on which the view `account` stands. */
#include "client/analysis/account/account.h"
#include "client/analysis/tables/computed_table.h"

struct state {
    struct account account;
    struct job_account of_process;
    size_t next_ledger;
    size_t next_line;
};

/* What one rank waits for shows only beside the others, so all are read whatever the query asks. */
static void start(void *memory, struct reader *reader, const struct computed_filter *filter)
{
    account_find(&((struct state *)memory)->account, reader, &filter->selection);
}

static struct sql_value unless_empty(struct text text)
{
    return text.size > 0 ? sql_text(text) : sql_null();
}

static bool next(void *memory, struct computed_row *row)
{
    struct state *state = memory;
    while (state->next_line == state->of_process.count) {
        if (state->next_ledger == state->account.count)
            return false;
        job_account_sum(&state->of_process, &state->account,
                        &state->account.ledgers[state->next_ledger++], 1);
        state->next_line = 0;
    }
    const struct ledger *ledger = state->of_process.ledgers;
    const struct account_line *line = &state->of_process.lines[state->next_line++];
    *row = (struct computed_row){
        ledger->process_id,
        {sql_int(ledger->launch), sql_string(part_name(line->part)),
         unless_empty(line->frame.function), unless_empty(line->frame.file),
         sql_int_or_null(line->frame.line), sql_int(line->time),
         ledger->steady_count > 0 ? sql_int(line->steady / (int64_t)ledger->steady_count)
                                  : sql_null(),
         sql_string(ledger->period > 0 ? "samples" : "spans")}};
    return true;
}

static void end(void *memory)
{
    struct state *state = memory;
    job_account_free(&state->of_process);
    account_free(&state->account);
}

const struct computed_table process_accounts_table = {
    "process_accounts",
    "launch INTEGER, part TEXT, function TEXT, file TEXT, line INTEGER, dur INTEGER,"
    " step_dur INTEGER, source TEXT",
    sizeof(struct state),
    start,
    next,
    end,
};

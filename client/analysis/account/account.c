#include "client/analysis/account/books.h"
#include "client/analysis/session/session.h"

enum {
    MOST_HELD_BYTES = 48 * MIB,

    /* A thread that has this many times the main thread's spans does the training. */
    SPANS_TO_LEAD = 10,
};

static size_t first_chunk_of(const struct plan *plan, int64_t process_id)
{
    return FIRST_PLACE(index, plan->count, plan->chunks[index].process_id >= process_id);
}

struct plan books_narrow_plan(struct account *account, const struct plan *plan, int64_t process_id,
                              int64_t thread_id, struct time_range window)
{
    struct plan narrow = {plan->kind, window, .open_data = plan->open_data};
    for (size_t index = first_chunk_of(plan, process_id);
         index < plan->count && plan->chunks[index].process_id == process_id; index++) {
        const struct chunk_ref *ref = &plan->chunks[index];
        if (ref->thread_id == thread_id && ref->first_ts <= window.to &&
            ref->last_ts >= window.from)
            books_check(account, ARRAY_PUSH(narrow.chunks, narrow.capacity, narrow.count, *ref));
    }
    return narrow;
}

static int64_t find_loop_thread(const struct plan *spans, int64_t process_id, int64_t main_id)
{
    int64_t of_main = 0;
    int64_t most = 0;
    int64_t busiest = main_id;
    int64_t sum = 0;
    for (size_t index = first_chunk_of(spans, process_id);
         index < spans->count && spans->chunks[index].process_id == process_id; index++) {
        const struct chunk_ref *ref = &spans->chunks[index];
        sum = (index > 0 && ref[-1].thread_id == ref->thread_id ? sum : 0) + MAX(ref->events, 1);
        of_main = ref->thread_id == main_id ? sum : of_main;
        busiest = sum > most ? ref->thread_id : busiest;
        most = MAX(most, sum);
    }
    return main_id == 0 || most > SPANS_TO_LEAD * MAX(of_main, 1) ? busiest : main_id;
}

#define LOOPS                                                                                      \
    "WITH partners AS (SELECT CAST(key AS INTEGER) AS process_id, value AS launch"                 \
    " FROM json_each(?3)), loops AS (SELECT process_id, launch, has_steps FROM training_loops"     \
    " WHERE process_id NOT IN (SELECT process_id FROM partners) UNION ALL SELECT *,"               \
    " EXISTS (SELECT 1 FROM main.steps WHERE process_id = partners.process_id) FROM partners)"     \
    " SELECT process_id, rank, pid, launch, from_ts, to_ts, start_ts >= ?1, end_ts <= ?2,"         \
    " (SELECT min(thread_id) FROM main_threads WHERE process_id = own.process_id)"                 \
    " FROM (SELECT *, max(start_ts, ?1) AS from_ts, min(ifnull(end_ts, last_ts), ?2) AS to_ts"     \
    " FROM loops CROSS JOIN main.processes USING (process_id)) AS own WHERE from_ts < to_ts"       \
    " WINDOW ranks AS (PARTITION BY launch) ORDER BY max(has_steps) OVER ranks DESC,"              \
    " total(to_ts - from_ts) OVER ranks DESC, launch, rank, process_id"

static void list_ledgers(struct account *account)
{
    struct bookkeeping *books = account->books;
    AUTO_BUFFER partners = {0};
    partners_find(account, &partners);
    SQL_FOR_EACH (row, &books->reader->sql, LOOPS, sql_int(books->selection->from),
                  sql_int(books->selection->to), sql_text(buffer_text(&partners))) {
        int64_t process_id = sqlite3_column_int64(row, 0);
        struct ledger ledger = {
            process_id,
            find_loop_thread(&books->spans, process_id, sqlite3_column_int64(row, 8)),
            label_in_column(row, 1),
            label_in_column(row, 2),
            sqlite3_column_int64(row, 3),
            {sqlite3_column_int64(row, 4), sqlite3_column_int64(row, 5)},
            .has_start = sqlite3_column_int(row, 6),
            .has_end = sqlite3_column_int(row, 7)};
        ledger.is_main_thread = ledger.thread_id == sqlite3_column_int64(row, 8);
        if (selection_has_process(books->selection, process_id))
            books_check(account,
                        ARRAY_PUSH(account->ledgers, account->capacity, account->count, ledger));
    }
}

static size_t size_of_detail(const struct ledger *ledger)
{
    return ledger->step_capacity * sizeof *ledger->steps +
           ledger->charge_capacity * sizeof *ledger->charges;
}

void ledger_hold(struct account *account, struct ledger *ledger)
{
    if (ledger->has_detail)
        return;
    struct phases phases = {0};
    ledger_read_steps(account, ledger);
    phases_read(&phases, account, ledger);
    ledger_find_pace(account, ledger);
    if (account->books->terms.ignores_samples || !ledger_read_samples(account, ledger, &phases))
        ledger_read_spans(account, ledger);
    free(phases.items);
    ledger->has_detail = true;
    account->books->held_bytes += size_of_detail(ledger);
}

void ledger_let_go(struct account *account, struct ledger *ledger)
{
    if (account->books->held_bytes <= MOST_HELD_BYTES)
        return;
    account->books->held_bytes -= size_of_detail(ledger);
    free(ledger->steps);
    free(ledger->charges);
    ledger->has_detail = false;
    ledger->steps = NULL;
    ledger->charges = NULL;
    ledger->step_count = ledger->step_capacity = ledger->charge_count = ledger->charge_capacity = 0;
}

void account_find(struct account *account, struct reader *reader, const struct selection *selection)
{
    account_find_on_terms(account, reader, selection, (struct account_terms){0});
}

void account_find_on_terms(struct account *account, struct reader *reader,
                           const struct selection *selection, struct account_terms terms)
{
    struct bookkeeping *books = account->books = calloc(1, sizeof *books);
    if (!sql_check_memory(&reader->sql, books) || !books)
        return;
    *books =
        (struct bookkeeping){reader, selection, terms, .span_roles = HASH_MAP_OF(struct span_role)};
    stack_prepare(account);
    site_of_part(account, PART_NOT_SEEN);
    plan_make_at_once(reader, selection, EVENT_SPAN, 0, &books->spans);
    books->span_count = plan_events(&books->spans);
    books->new_optimizer_id = SQL_INT(&reader->sql, 0,
                                      "SELECT name_id FROM main.names WHERE name = "
                                      "'latest_optimizer_step' AND category = 'torch'");
    phases_plan(account);
    steps_prepare(account);
    list_ledgers(account);
    for (size_t index = 0; index < account->count && !reader->sql.error; index++) {
        struct ledger *ledger = &account->ledgers[index];
        ledger_hold(account, ledger);
        if (ledger->period > 0)
            ledger_probe(account, ledger);
        ledger_sum_entries(account, ledger);
        ledger_let_go(account, ledger);
    }
    account_correct_cpu_waits(account);
    account_find_rank_waits(account);
}

struct ledger *account_ledger_of(const struct account *account, int64_t process_id)
{
    for (size_t index = 0; index < account->count; index++) {
        if (account->ledgers[index].process_id == process_id)
            return &account->ledgers[index];
    }
    return NULL;
}

static void books_free(struct bookkeeping *books)
{
    frame_table_free(&books->frames);
    string_table_free(&books->site_keys);
    hash_map_free(&books->loop_functions);
    hash_map_free(&books->library_roles);
    hash_map_free(&books->span_roles);
    hash_map_free(&books->steady_starts);
    plan_free(&books->spans);
    plan_free(&books->phases);
    free(books);
}

void account_free(struct account *account)
{
    for (size_t index = 0; index < account->count; index++) {
        free(account->ledgers[index].entries);
        free(account->ledgers[index].rounds);
        free(account->ledgers[index].steps);
        free(account->ledgers[index].charges);
    }
    for (size_t index = 0; index < account->site_count; index++) {
        free(account->sites[index].path);
        free(account->sites[index].span);
    }
    free(account->ledgers);
    free(account->sites);
    if (account->books)
        books_free(account->books);
    *account = (struct account){0};
}

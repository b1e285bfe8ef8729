/* A ledger's charges, from the own time of its thread's spans. Where there are too many to read,
 * even stretches of steps stand for the rest. */
#include "client/analysis/account/books.h"
#include "client/analysis/account/excerpts.h"

enum {
    SPANS_OF_STRETCH = 8192, /* reading fewer costs as much */
    MOST_STRETCHES = 32,
    LEAST_STEPS = 8,
    MOST_NESTED = 64,
};

struct span_role span_role_of(struct account *account, int64_t name_id)
{
    struct span_role *role = hash_map_put(&account->books->span_roles, MAP_KEY(name_id, 0));
    if (!books_check(account, role))
        return (struct span_role){0};
    if (LIKELY(role->is_known))
        return *role;
    const struct name *name = reader_name(account->books->reader, name_id);
    *role = span_role_by_name(name->text, name->category);
    return *role;
}

char *span_name_copy(struct account *account, int64_t name_id)
{
    struct text name = reader_name(account->books->reader, name_id)->text;
    char *copy = strndup(name.data, name.size);
    books_check(account, copy);
    return copy;
}

struct open_span {
    int64_t end;
    enum part part;
    int64_t name_id; /* of the span that gave it its part; 0 for an operator's */
    uint32_t site;
};

struct sweep {
    struct account *account;
    struct ledger *ledger;
    struct hash_map sites; /* by part and name */
    struct open_span open[MOST_NESTED];
    size_t depth; /* the first is the time outside any span */
    int64_t now;
    size_t step;         /* the first that ends after `now` */
    size_t first_charge; /* of that step */
    float weight;
};

static uint32_t site_of_span(struct sweep *sweep, enum part part, int64_t name_id)
{
    uint32_t *number = hash_map_put(&sweep->sites, MAP_KEY(part, name_id));
    if (!books_check(sweep->account, number))
        return 0;
    if (*number == 0) {
        AUTO_FREE char *name = name_id ? span_name_copy(sweep->account, name_id) : NULL;
        struct code_site site = {part, .span = name,
                                 .is_in_data_loader = name && strstr(name, "DataLoader"),
                                 .waits_for_workers = name && strstr(name, "_MultiProcessing")};
        site.is_marked = name_id && span_role_of(sweep->account, name_id).is_phase;
        *number = 1 + site_number(sweep->account, site);
    }
    return *number - 1;
}

/* Spans take turns within a step, so a site's earlier charge is looked for among the last few. */
static void charge_within_step(struct sweep *sweep, uint32_t site, int64_t until, int32_t step)
{
    struct ledger *ledger = sweep->ledger;
    size_t oldest = MAX(sweep->first_charge, ledger->charge_count - MIN(ledger->charge_count, 16));
    for (size_t index = ledger->charge_count; index-- > oldest;) {
        if (ledger->charges[index].site == site && ledger->charges[index].step == step) {
            ledger->charges[index].time += until - sweep->now;
            return;
        }
    }
    ledger_add_charge(
        sweep->account, ledger,
        (struct charge){sweep->now, until - sweep->now, site, step, true, sweep->weight});
}

static void charge_until(struct sweep *sweep, uint32_t site, int64_t ts)
{
    const struct ledger *ledger = sweep->ledger;
    while (sweep->now < ts) {
        const struct loop_step *step =
            sweep->step < ledger->step_count ? &ledger->steps[sweep->step] : NULL;
        bool is_in_step = step && step->ts <= sweep->now;
        int64_t edge = !step ? INT64_MAX : step->ts + (is_in_step ? step->period : 0);
        int64_t until = MAX(MIN(ts, edge), sweep->now);
        charge_within_step(sweep, site, until, is_in_step ? (int32_t)sweep->step : OUTSIDE_STEPS);
        sweep->now = until;
        sweep->first_charge = until >= edge ? ledger->charge_count : sweep->first_charge;
        sweep->step += is_in_step && until >= edge;
    }
}

static void advance(struct sweep *sweep, int64_t ts)
{
    while (sweep->depth > 1 && sweep->open[sweep->depth - 1].end <= ts) {
        sweep->depth--;
        charge_until(sweep, sweep->open[sweep->depth].site, sweep->open[sweep->depth].end);
    }
    charge_until(sweep, sweep->open[sweep->depth - 1].site, ts);
}

/* An operator that is in no other part, and in no span of the user's, is of the forward pass. */
static void enter(struct sweep *sweep, const struct event *span)
{
    struct span_role role = span_role_of(sweep->account, span->name_id);
    if (role.is_frame || sweep->depth == MOST_NESTED)
        return;
    struct open_span open = sweep->open[sweep->depth - 1];
    enum part own = role.is_operator && role.part == PART_USER_CODE && open.name_id == 0 &&
                            open.part == PART_USER_CODE
                        ? PART_FORWARD
                        : role.part;
    enum part part = part_within(open.part, own);
    if (part != open.part || (part == PART_USER_CODE && !role.is_operator)) {
        open.part = part;
        open.name_id = role.is_operator ? 0 : span->name_id;
        open.site = site_of_span(sweep, part, open.name_id);
    }
    open.end = MIN(span->ts + span->dur, open.end);
    sweep->open[sweep->depth++] = open;
}

/* Gives the place of the first step. */
static size_t begin_at(struct sweep *sweep, int64_t ts)
{
    sweep->open[0] = (struct open_span){INT64_MAX, .site = site_of_span(sweep, PART_USER_CODE, 0)};
    sweep->depth = 1;
    sweep->now = ts;
    sweep->first_charge = sweep->ledger->charge_count;
    return sweep->step = ledger_first_step_after(sweep->ledger, ts);
}

static void read_stretch(struct sweep *sweep, struct time_range range, bool is_planned)
{
    struct account *account = sweep->account;
    struct ledger *ledger = sweep->ledger;
    if (range.from >= range.to)
        return;
    CLEANUP(plan_free) struct plan around = {0};
    struct selection window = selection_at(account->books->selection, range.from, range.to);
    if (!is_planned)
        plan_make_at_once(account->books->reader, &window, EVENT_SPAN, ledger->process_id, &around);
    struct plan plan = books_narrow_plan(account, is_planned ? &account->books->spans : &around,
                                         ledger->process_id, ledger->thread_id, range);
    size_t first_step = begin_at(sweep, range.from);
    struct span_walk walk = {account->books->reader, &plan, .keeps_chunks = true};
    for (const struct event *span; (span = span_walk_next(&walk));) {
        advance(sweep, span->ts);
        enter(sweep, span);
    }
    advance(sweep, range.to);
    span_walk_end(&walk);
    free(plan.chunks);
    for (size_t index = first_step; index < sweep->step; index++)
        ledger->steps[index].is_read = ledger->steps[index].ts >= range.from;
    ledger->read_time += is_planned ? range.to - range.from : 0;
}

static void read_stretches(struct sweep *sweep, struct time_range range)
{
    const struct ledger *ledger = sweep->ledger;
    double share = AFFORDABLE_SPANS / (double)MAX(sweep->account->books->span_count, 1);
    int64_t count = CLAMP(AFFORDABLE_SPANS / SPANS_OF_STRETCH / (int64_t)sweep->account->count, 1,
                          MOST_STRETCHES);
    count = share >= 1 ? 1 : count;
    int64_t stride = (range.to - range.from) / count;
    int64_t length = (int64_t)(MIN(share, 1) * (double)stride);
    for (int64_t index = 0, read_until = range.from; index < count; index++) {
        int64_t from = range.from + index * stride + (stride - length) / 2;
        from = MAX(share >= 1 ? range.from : ledger_next_step_start(ledger, from, 0), read_until);
        int64_t to =
            MAX(ledger_next_step_start(ledger, from + length, 0),
                ledger_next_step_start(ledger, from, (size_t)((LEAST_STEPS + count - 1) / count)));
        read_until = share >= 1 ? range.to : MIN(to, range.to);
        read_stretch(sweep, (struct time_range){from, read_until}, true);
    }
}

/* Of a thinned step. They have no order, so they are laid end to end. */
static void read_phases(struct sweep *sweep, struct time_range step)
{
    struct reader *reader = sweep->account->books->reader;
    struct selection window = selection_at(&SELECT_ALL, step.from, step.to);
    CLEANUP(plan_free) struct plan plan = {0};
    plan_make_at_once(reader, &window, EVENT_PHASE, sweep->ledger->process_id, &plan);
    CLEANUP(span_walk_end) struct span_walk walk = {reader, &plan, .keeps_chunks = true};
    begin_at(sweep, step.from);
    for (const struct event *phase; (phase = span_walk_next(&walk));) {
        if (phase->thread_id == sweep->ledger->thread_id && phase->ts >= step.from &&
            phase->ts < step.to && (uint64_t)phase->flags < PART_END)
            charge_until(sweep, site_of_span(sweep, (enum part)phase->flags, phase->name_id),
                         sweep->now + CLAMP(phase->value, 0, step.to - sweep->now));
    }
    charge_until(sweep, sweep->now > step.from ? sweep->open[0].site : SITE_NOT_SEEN, step.to);
}

static void read_history(struct sweep *sweep, struct time_range range)
{
    struct ledger *ledger = sweep->ledger;
    CLEANUP(excerpts_free) struct excerpts excerpts = {0};
    excerpts_choose(&excerpts, sweep->account, ledger, range);
    for (size_t index = 0; index < excerpts.count; index++) {
        const struct excerpt *excerpt = &excerpts.items[index];
        size_t step = ledger_first_step_after(ledger, excerpt->range.from);
        sweep->weight = excerpt->weight;
        if (excerpt->weight == 0)
            continue;
        if (excerpt->kind == EXCERPT_THINNED)
            read_phases(sweep, excerpt->range);
        else
            read_stretch(sweep, excerpt->range, true);
        /* Rules take the steps that were read for a fair sample. */
        for (; excerpt->kind == EXCERPT_UNUSUAL && step < sweep->step; step++)
            ledger->steps[step].is_read = false;
    }
    sweep->weight = 0;
}

/* Start-up, and what has only an outline, are known without reading anything. */
static int64_t charge_head(struct account *account, struct ledger *ledger, int64_t from, int64_t to,
                           enum part part)
{
    to = CLAMP(to, from, ledger->range.to);
    ledger_add_charge(account, ledger,
                      (struct charge){from, to - from, site_of_part(account, part), OUTSIDE_STEPS});
    return to;
}

void ledger_read_spans(struct account *account, struct ledger *ledger)
{
    struct sweep sweep = {account, ledger, HASH_MAP_OF(uint32_t)};
    struct time_range reach = ledger_reach(ledger);
    struct reader *reader = account->books->reader;
    int64_t detail_ts = reader_detail_ts(reader, ledger->process_id);
    read_stretch(&sweep, (struct time_range){MAX(reach.from, detail_ts), ledger->range.from},
                 false);
    int64_t from = charge_head(account, ledger, ledger->range.from,
                               ledger_training_start(account, ledger), PART_START_UP);
    from = charge_head(account, ledger, from, reader_history_ts(reader, ledger->process_id),
                       PART_NOT_SEEN);
    ledger->read_time = 0;
    struct time_range rest = {from, ledger->range.to};
    if (reader_is_whole(reader, ledger->process_id, rest.from, rest.to)) {
        ledger->estimated = rest;
        read_stretches(&sweep, rest);
    } else {
        read_history(&sweep, rest);
    }
    read_stretch(&sweep, (struct time_range){MAX(ledger->range.to, detail_ts), reach.to}, false);
    hash_map_free(&sweep.sites);
}

/* A verdict on a loop, as a finding. */
#include "client/analysis/doctor/site_words.h"
#include "client/analysis/doctor/slow/slow_loop.h"

/* Of what runs beside the loop, no more is read. */
#define LONGEST_LOOK MINUTE

static int64_t per_step(const struct verdict *verdict, int64_t time)
{
    return time / (int64_t)MAX(verdict->among->read_steps, 1);
}

/* Whether the first of the loop's lines at which two sites differ is later for the one. */
static bool is_later(const struct code_site *one, const struct code_site *other)
{
    for (size_t index = 0; index < MIN(one->depth, other->depth); index++) {
        if (one->path[index].function_id != other->path[index].function_id)
            return false;
        if (one->path[index].line != other->path[index].line)
            return one->path[index].line > other->path[index].line;
    }
    return false;
}

/* An inferred step ends with its update. What the loop's body does after that is stored with the
 * next step, and is to its author a part of the same. */
static int64_t number_of(const struct verdict *verdict, const struct loop_step *step)
{
    const struct ledger *ledger = verdict->ledger;
    const struct code_site *site = verdict->site;
    if (!ledger->has_inferred_steps || site->is_in_training_step || part_is_model(site->part))
        return step->number;
    for (size_t index = 0; index < ledger->entry_count; index++) {
        const struct code_site *other = &verdict->account->sites[ledger->entries[index].site];
        if (other->part == PART_BACKWARD || other->part == PART_OPTIMIZER ||
            other->is_in_training_step)
            return step->number - is_later(site, other);
    }
    return step->number;
}

static const struct loop_step *shown_step(const struct verdict *verdict)
{
    const struct delays *delays = &verdict->suspect->delays;
    if (verdict->symptom == SYMPTOM_SHARE)
        return &verdict->ledger->steps[verdict->suspect->longest_step];
    return &verdict->ledger
                ->steps[delays->pattern == PATTERN_SUDDEN ? delays->first : delays->worst.step];
}

/* ---- The symptom ---- */

static void describe_delays(struct buffer *text, const struct verdict *verdict)
{
    const struct ledger *ledger = verdict->ledger;
    const struct delays *delays = &verdict->suspect->delays;
    const struct loop_step *shown = shown_step(verdict);
    struct short_text who = who_runs(ledger);
    struct short_text usual = format_duration(delays->usual);
    struct short_text typical = format_duration(delays->typical);
    if (delays->pattern == PATTERN_SUDDEN)
        buffer_printf(text, "from step %lld on, each step of %s takes %s instead of %s",
                      (long long)number_of(verdict, shown), who.text, typical.text, usual.text);
    else if (delays->pattern == PATTERN_GRADUAL)
        buffer_printf(text, "the steps of %s slow down gradually, from %s to %s by step %lld",
                      who.text, usual.text, typical.text,
                      (long long)ledger->steps[delays->items[delays->count - 1].step].number);
    else if (delays->pattern == PATTERN_PERIODIC)
        buffer_printf(
            text,
            "one step in every %lld of %s takes %s instead of %s, which is %.0f%% of the loop",
            (long long)delays->interval, who.text, typical.text, usual.text,
            percent(delays->excess + (int64_t)delays->count * (delays->typical - delays->more),
                    ledger->steady_time));
    else
        buffer_printf(text, "step %lld of %s took %s against a typical %s",
                      (long long)number_of(verdict, shown), who.text,
                      format_duration(shown->period - shown->phase_time).text, usual.text);
    buffer_printf(
        text, ", with %s more ",
        format_duration(delays->pattern == PATTERN_SCATTERED ? delays->worst.time : delays->more)
            .text);
}

static void describe_share(struct buffer *text, const struct verdict *verdict)
{
    const struct suspect *suspect = verdict->suspect;
    double share = percent(suspect->time, verdict->among->read_time);
    if (!part_is_phase(verdict->site->part)) {
        buffer_printf(
            text, "%s spends %s of each %s step (%.0f%%) ", who_runs(verdict->ledger).text,
            format_duration(per_step(verdict, MIN(suspect->time, verdict->among->read_time))).text,
            format_duration(per_step(verdict, verdict->among->read_time)).text, MIN(share, 100));
        return;
    }
    buffer_printf(text, "%s spends %.0f%% of the loop, about %s in each of %zu of its %zu steps, ",
                  who_runs(verdict->ledger).text, MIN(share, 100),
                  format_duration(suspect->time / (int64_t)MAX(suspect->step_count, 1)).text,
                  suspect->step_count, verdict->among->read_steps);
}

static void add_label(struct finding *finding, const char *key, int64_t label)
{
    finding_add_number(finding, key, label == NO_LABEL ? AS_NULL : AS_INTEGER, label);
}

static void add_share(struct doctor *doctor, struct finding *finding, const struct verdict *verdict)
{
    ROWS(row, doctor->sql,
         "SELECT ?1 / ?3 AS wait_dur, ?2 / ?3 AS step_dur, min(round(100.0 * ?1 / ?2, 1), 100) AS"
         " percent, ?3 AS examined_steps",
         sql_int(MIN(verdict->suspect->time, verdict->among->read_time)),
         sql_int(verdict->among->read_time), sql_int((int64_t)verdict->among->read_steps));
    if (rows_next(row))
        finding_add_columns(finding, row, "wait_dur");
}

static const struct loop_step *usual_step_near(const struct ledger *ledger,
                                               const struct loop_step *slow)
{
    const struct loop_step *found = NULL;
    for (const struct loop_step *step = ledger->steps;
         step < ledger->steps + ledger->step_count && (!found || step < slow); step++) {
        if ((step->is_steady || step->is_around) && !step->is_slow && step->phase_time == 0)
            found = step;
    }
    return found ? found : slow;
}

static void add_delays(struct doctor *doctor, struct finding *finding,
                       const struct verdict *verdict)
{
    const struct ledger *ledger = verdict->ledger;
    const struct delays *delays = &verdict->suspect->delays;
    const struct loop_step *shown = shown_step(verdict);
    finding_add_number(finding, "step", AS_INTEGER, number_of(verdict, shown));
    if (number_of(verdict, shown) != shown->number)
        finding_add_number(finding, "stored_step", AS_INTEGER, shown->number);
    finding_add_number(finding, "dur", AS_DURATION, shown->period - shown->phase_time);
    finding_add_number(finding, "typical_dur", AS_DURATION, delays->usual);
    finding_add_number(finding, "slow_steps", AS_COUNT, (int64_t)delays->count);
    finding_add_number(finding, "steady_steps", AS_COUNT, (int64_t)ledger->steady_count);
    finding_add_number(finding, "interval",
                       delays->pattern == PATTERN_PERIODIC ? AS_INTEGER : AS_NULL,
                       delays->interval);
    if (delays_last(delays))
        return;
    AUTO_BUFFER list = {0};
    for (size_t index = 0; index < MIN(delays->count, 5); index++) {
        const struct loop_step *step = &ledger->steps[delays->items[index].step];
        buffer_printf(&list, "%s[%lld,%lld]", index ? "," : "", (long long)number_of(verdict, step),
                      (long long)(step->period - step->phase_time));
    }
    ROWS(steps, doctor->sql,
         "SELECT json_extract(value, '$[0]') AS step, json_extract(value, '$[1]') AS dur"
         " FROM json_each('[' || ? || ']')",
         sql_text(buffer_text(&list)));
    finding_add_list(finding, "steps", steps);
}

/* Where no sample shows a delay, spans may, and the outline keeps the long ones. */
static void add_grown_spans(struct doctor *doctor, struct finding *finding,
                            const struct verdict *verdict)
{
    const struct loop_step *shown = shown_step(verdict);
    int64_t process_id = verdict->ledger->process_id;
    compare_steps(doctor, process_id, shown->ts, process_id,
                  usual_step_near(verdict->ledger, shown)->ts);
    ROWS(grown, doctor->sql, "SELECT * FROM doctor_step_growth");
    const char *span = rows_peek(grown) ? row_text(grown, "span") : OUTSIDE_SPANS;
    bool is_in_span = strcmp(span, OUTSIDE_SPANS) != 0;
    if (part_is_model(verdict->site->part) && verdict->site->depth > 0)
        buffer_append_string(&finding->summary, "in the model's work, above all ");
    if (verdict->site->part != PART_NOT_SEEN)
        site_describe(&finding->summary, verdict->site);
    else if (is_in_span)
        append_quoted(&finding->summary, "in ", span);
    else
        buffer_append_string(&finding->summary, shown->is_outline ? "whose detail has expired"
                                                                  : "in no one line or span");
    finding_add_text(finding, "span", verdict->site->span ? verdict->site->span : span);
    if (is_in_span)
        finding_add_list(finding, "grown", grown);
}

/* ---- What the loop waits for ---- */

static struct time_range range_to_look_at(const struct verdict *verdict)
{
    const struct loop_step *shown = shown_step(verdict);
    struct time_range steady = verdict->ledger->steady_range;
    if (verdict->symptom == SYMPTOM_DELAYS && !delays_last(&verdict->suspect->delays))
        return (struct time_range){shown->ts, shown->ts + shown->period};
    int64_t from = verdict->symptom == SYMPTOM_DELAYS
                       ? verdict->ledger->steps[verdict->suspect->delays.first].ts
                       : steady.from;
    return (struct time_range){MAX(from, steady.to - LONGEST_LOOK), steady.to};
}

static void name_busy_line(struct finding *finding, const struct busy_line *line,
                           const char *before)
{
    buffer_append_string(&finding->summary, before);
    frame_describe_briefly(&finding->summary, &line->frame);
    if (line->frame.is_users)
        finding_set_frame(finding, &line->frame);
}

static void explain_gil(struct doctor *doctor, struct finding *finding,
                        const struct verdict *verdict)
{
    CLEANUP(busy_line_free) struct busy_line line = {0};
    busy_line_find(&line, doctor, verdict->ledger, BESIDE_GIL_HOLDERS, range_to_look_at(verdict));
    if (line.time == 0)
        return;
    name_busy_line(finding, &line, ", which a background thread holds in ");
    add_label(finding, "gil_holder", reader_label(doctor->reader, LABEL_TID, line.thread_id));
}

/* Where epochs are a few steps long, workers that are merely slow start in most steps too. */
static bool waits_for_restarts(const struct verdict *verdict, struct restarts restarts)
{
    return restarts.count > 0 && 10 * restarts.wait >= 6 * verdict->suspect->time &&
           3 * (size_t)restarts.count <= verdict->ledger->steady_count;
}

static void explain_input(struct doctor *doctor, struct finding *finding,
                          const struct verdict *verdict)
{
    const struct code_site *site = verdict->site;
    if (!site->waits_for_workers && !site->waits_for_queue)
        return;
    struct restarts restarts = restarts_of_workers(doctor, verdict->ledger);
    if (site->waits_for_workers && waits_for_restarts(verdict, restarts)) {
        finding->cause = CAUSE_WORKER_RESTART;
        buffer_append_string(&finding->summary,
                             ", as the DataLoader's workers restart at each epoch");
        finding_add_number(finding, "restarts", AS_COUNT, restarts.count);
    }
    CLEANUP(busy_line_free) struct busy_line line = {0};
    struct time_range range = range_to_look_at(verdict);
    busy_line_find(&line, doctor, verdict->ledger,
                   site->waits_for_workers ? BESIDE_WORKERS : BESIDE_PRODUCERS, range);
    if (finding->cause == CAUSE_WORKER_RESTART &&
        text_equal(line.frame.function, text_of("<module>")))
        buffer_append_string(&finding->summary, ", and each imports the script again");
    else if (10 * line.time >= range.to - range.from && (line.is_clear || site->waits_for_workers))
        name_busy_line(finding, &line,
                       site->waits_for_workers ? "; the workers' time goes to "
                                               : "; what fills that queue is likely ");
    if (line.is_starved && finding->cause == CAUSE_INPUT)
        buffer_append_string(
            &finding->advice,
            "what loads the data already waits for CPUs, so more workers would not "
            "help: give the job more CPUs, or make each sample cheaper");
}

/* ---- The finding ---- */

static const char *kind_of(const struct verdict *verdict)
{
    if (verdict->site->part == PART_INPUT)
        return "input_bound";
    if (verdict->symptom == SYMPTOM_SHARE)
        return "overhead";
    return delays_last(&verdict->suspect->delays) ? "slowdown" : "slow_step";
}

static void describe(struct doctor *doctor, struct finding *finding, const struct verdict *verdict)
{
    const struct delays *delays = &verdict->suspect->delays;
    /* Which line happens to wait for the GIL says nothing. */
    struct code_site site = *verdict->site;
    site = site.part == PART_WAITING_FOR_GIL ? (struct code_site){site.part} : site;
    struct verdict plain = *verdict;
    plain.site = &site;
    if (verdict->symptom == SYMPTOM_SHARE) {
        describe_share(&finding->summary, verdict);
        site_describe(&finding->summary, &site);
        finding_add_text(finding, "span", site.span);
    } else {
        describe_delays(&finding->summary, verdict);
        add_grown_spans(doctor, finding, &plain);
        add_delays(doctor, finding, verdict);
    }
    if (verdict->symptom == SYMPTOM_SHARE || site.part == PART_INPUT)
        add_share(doctor, finding, verdict);
    if (site.part == PART_INPUT)
        explain_input(doctor, finding, verdict);
    if (site.part == PART_WAITING_FOR_GIL)
        explain_gil(doctor, finding, verdict);
    if (verdict->symptom == SYMPTOM_DELAYS && delays->pattern == PATTERN_SCATTERED &&
        delays->count > 1)
        buffer_printf(&finding->summary, "; it is the worst of %zu such steps, from %lld to %lld",
                      delays->count,
                      (long long)number_of(verdict, &verdict->ledger->steps[delays->items[0].step]),
                      (long long)number_of(
                          verdict, &verdict->ledger->steps[delays->items[delays->count - 1].step]));
}

static struct finding *report(struct doctor *doctor, const struct verdict *verdict)
{
    const struct ledger *ledger = verdict->ledger;
    const struct loop_step *shown = shown_step(verdict);
    struct finding *finding = findings_add(doctor->findings, kind_of(verdict));
    finding->cause = site_cause(verdict->site);
    finding->cost = verdict->cost;
    finding->where.process_id = ledger->process_id;
    int64_t margin = ledger->usual > 0 ? ledger->usual : shown->period;
    finding->window = (struct time_range){shown->ts - margin, shown->ts + shown->period + margin};
    if (verdict->site->depth > 0) {
        finding_set_frame(finding, &verdict->site->frame);
        finding->stacks_ts =
            verdict->symptom == SYMPTOM_SHARE ? verdict->suspect->ts : verdict->suspect->grown_ts;
    }
    add_label(finding, "rank", ledger->rank);
    add_label(finding, "pid", ledger->pid);
    describe(doctor, finding, verdict);
    if (finding->advice.size == 0)
        buffer_append_string(&finding->advice, cause_advice(finding->cause, verdict->site));
    return finding;
}

/* What there is to change of an evaluation is outside the model. */
struct finding *verdict_report(struct doctor *doctor, const struct verdict *verdict)
{
    struct code_site site = *verdict->site;
    if (site.part == PART_EVALUATION && site.depth_outside_model > 0)
        site.frame = site.path[site.depth_outside_model - 1];
    struct verdict told = *verdict;
    told.site = &site;
    return report(doctor, &told);
}

#include "proto/wire/packed_spans.h"

/* ---- Forms ---- */

static bool has_key(const struct span_forms *forms, const struct span_form *form, unsigned string)
{
    for (; form->base_plus_one > 0; form = &forms->items[form->base_plus_one - 1]) {
        if (form->value >> PACKED_TYPE_BITS == string)
            return true;
    }
    return false;
}

static uint8_t first_with_key(const struct span_forms *forms, unsigned key)
{
    size_t index = 0;
    while (index < forms->count &&
           (forms->items[index].base_plus_one == 0 || forms->items[index].value != key))
        index++;
    return (uint8_t)index;
}

int span_forms_add(struct span_forms *forms, unsigned base_plus_one, unsigned value,
                   uint8_t *bucket)
{
    struct span_form form = {(uint16_t)value, (uint8_t)base_plus_one, (uint8_t)value};
    if (forms->count == PACKED_MOST_FORMS || (base_plus_one == 0 && value >= PACKED_LEVELS))
        return -1;
    if (base_plus_one > 0) {
        const struct span_form *base = &forms->items[base_plus_one - 1];
        unsigned type = value & ((1U << PACKED_TYPE_BITS) - 1);
        if (base->arg_count == MAX_EVENT_ARGS || type > PROFD__ARG_TYPE__STRING ||
            has_key(forms, base, value >> PACKED_TYPE_BITS))
            return -1;
        form.depth = base->depth;
        form.arg_count = base->arg_count + 1;
        form.text_count = (uint8_t)(base->text_count + (type == PROFD__ARG_TYPE__STRING));
        form.first_with_key = first_with_key(forms, value);
    }
    forms->items[forms->count++] = form;
    *bucket = (uint8_t)forms->count;
    return *bucket - 1;
}

bool span_forms_read(struct span_forms *forms, struct text table, size_t string_count)
{
    *forms = (struct span_forms){0};
    for (struct byte_reader input = byte_reader_of(table); input.at < input.end;) {
        uint64_t base_plus_one = varint_read(&input);
        uint64_t value = varint_read(&input);
        int expected = (int)forms->count;
        if (input.failed || base_plus_one > forms->count || value > UINT16_MAX ||
            (base_plus_one > 0 && value >> PACKED_TYPE_BITS >= string_count) ||
            span_forms_intern(forms, (unsigned)base_plus_one, (unsigned)value) != expected)
            return false;
    }
    return true;
}

uint8_t *span_forms_write(const struct span_forms *forms, uint8_t *output)
{
    for (const struct span_form *form = forms->items; form < forms->items + forms->count; form++)
        output = varint_write(varint_write(output, form->base_plus_one), form->value);
    return output;
}

void packed_values_start(struct packed_values *values, const struct span_forms *forms,
                         struct text texts, struct text numbers)
{
    values->forms = forms;
    values->texts = byte_reader_of(texts);
    values->numbers = byte_reader_of(numbers);
    packed_values_restart(values);
    for (size_t index = 0; index < forms->count; index++) {
        const struct span_form *form = &forms->items[index];
        if (form->arg_count == 0)
            continue;
        memcpy(values->keys[index], values->keys[form->base_plus_one - 1], form->arg_count - 1U);
        values->keys[index][form->arg_count - 1] = (uint8_t)index;
    }
}

/* ---- Runs ---- */

bool packed_run_is_sound(const struct span_forms *forms, const uint8_t *span_forms, size_t count,
                         struct packed_counts *counts)
{
    struct packed_counts total = *counts;
    unsigned height = 0;
    bool is_sound = true;
    for (size_t index = 0; index < count; index++) {
        const struct span_form *form = &forms->items[span_forms[index]];
        is_sound &= (span_forms[index] < forms->count) & (form->depth <= height);
        height = form->depth + 1U;
        total.deepest = MAX(total.deepest, form->depth);
        total.args += form->arg_count;
        total.texts += form->text_count;
    }
    *counts = total;
    return is_sound;
}

/* Backwards, a span comes straight after all its children. */
uint32_t packed_run_measure(const struct span_forms *forms, const uint8_t *span_forms,
                            const struct span_edges *edges, size_t count,
                            struct span_lengths *lengths)
{
    /* For each depth, the later siblings' durations above the same with their gaps. */
    uint64_t later[PACKED_LEVELS + 1];
    memset(later, 0, (MIN(count, PACKED_LEVELS) + 1) * sizeof *later);
    for (size_t index = count; index-- > 0;) {
        uint64_t *siblings = &later[forms->items[span_forms[index]].depth];
        uint64_t children = siblings[1];
        uint32_t dur = (uint32_t)children + edges[index].tail;
        siblings[1] = 0;
        siblings[0] += ((uint64_t)dur << 32) + dur + edges[index].gap;
        lengths[index] = (struct span_lengths){dur, (uint32_t)(children >> 32)};
    }
    return (uint32_t)(later[0] >> 32);
}

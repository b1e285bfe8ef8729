/* Which facts differ, and on which ranks. Ranks that differ in the same way share a row. */
#include "client/analysis/diff/stages.h"

#include "client/analysis/diff/library_name.h"

#include <fnmatch.h>
#include <stdio.h>

enum {
    MOST_VALUES = 4,   /* in a row */
    MOST_VARIANTS = 4, /* rows for one key, beyond which the rest share one */
};

/* A rank's values of one key. */
struct values {
    const struct fact *items;
    size_t count;
};

struct mismatch {
    int64_t rank;
    struct values sides[2];
};

/* A run of mismatches that are the same. */
struct variant {
    const struct mismatch *first;
    size_t count;
};

struct comparison {
    struct diff *diff;
    struct mismatch *mismatches; /* these have room for every pair */
    struct variant *variants;
    int64_t *ranks;
};

static bool always_differs(struct text name)
{
    static const char *const patterns[] = {
        "PROFD_RUN*",
        "PROFD_JOB",
        "PROFD_SOCKET",
        "PROFD_DIR",
        "SLURM_JOB_*",
        "*_STEP_ID",
        "*_RUN_ID",
        "*_PORT",
        "MASTER_ADDR",
        "NCCL_COMM_ID",
        "TORCHELASTIC_ERROR_FILE",
    };
    char string[128];
    snprintf(string, sizeof string, "%.*s", (int)MIN(name.size, sizeof string), name.data);
    for (size_t index = 0; index < COUNT_OF(patterns); index++) {
        if (fnmatch(patterns[index], string, 0) == 0)
            return true;
    }
    return false;
}

static int compare_values(struct values a, struct values b)
{
    if (a.count != b.count || a.count == 0)
        return COMPARE(a.count, b.count);
    return memcmp(a.items, b.items, a.count * sizeof *a.items);
}

/* ---- A row's values ---- */

static struct text value_of(const struct diff *diff, struct fact fact)
{
    return string_table_get(&diff->values, (size_t)fact.value);
}

static struct text build_id_of(struct text library)
{
    size_t start = strlen(library.data) + 1;
    return (struct text){library.data + start, library.size - start};
}

static bool has_value(struct values values, struct fact fact)
{
    for (size_t index = 0; index < values.count; index++) {
        if (values.items[index].value == fact.value)
            return true;
    }
    return false;
}

static size_t count_own(struct values own, struct values other)
{
    size_t count = 0;
    for (size_t index = 0; index < own.count; index++)
        count += !has_value(other, own.items[index]);
    return count;
}

static bool has_builds_of(const struct diff *diff, struct values values, struct values wanted)
{
    for (size_t index = 0; index < wanted.count; index++) {
        struct text build_id = build_id_of(value_of(diff, wanted.items[index]));
        bool is_there = has_value(values, wanted.items[index]);
        for (size_t at = 0; at < values.count && build_id.size > 0; at++)
            is_there |= text_equal(build_id, build_id_of(value_of(diff, values.items[at])));
        if (!is_there)
            return false;
    }
    return true;
}

static void append_listed(struct buffer *list, struct text item)
{
    buffer_append_string(list, list->size > 0 && item.size > 0 ? ", " : "");
    buffer_append(list, item.data, item.size);
    buffer_reserve(list, 1);
}

static void append_value(struct diff_row *row, size_t side, struct text value)
{
    if (row->section != SECTION_LIBRARY) {
        append_listed(&row->values[side], value);
        return;
    }
    AUTO_BUFFER version = {0};
    library_append_version(&version, value.data);
    append_listed(&row->values[side], text_of(value.data));
    append_listed(&row->build_ids[side], build_id_of(value));
    append_listed(&row->versions[side], buffer_text(&version));
}

/* What only this side has comes first. What both have is left out where each has its own. */
static void describe_side(struct diff *diff, struct diff_row *row, size_t side,
                          const struct values *sides)
{
    struct values own = sides[side];
    struct values other = sides[1 - side];
    bool shows_shared = count_own(own, other) == 0 || count_own(other, own) == 0;
    size_t count = 0;
    for (int is_shared = 0; is_shared <= shows_shared; is_shared++) {
        for (size_t index = 0; index < own.count; index++) {
            if (has_value(other, own.items[index]) == is_shared && count++ < MOST_VALUES)
                append_value(row, side, value_of(diff, own.items[index]));
        }
    }
    if (count > MOST_VALUES)
        buffer_printf(&row->values[side], " and %zu more", count - MOST_VALUES);
    diff_check_memory(diff, !row->values[side].failed && !row->build_ids[side].failed &&
                                !row->versions[side].failed);
}

/* A library that is found in another folder is the likeliest accident, and Python's extension
 * modules mostly follow their package, whose version is shown anyway. */
static void weigh_library(const struct diff *diff, struct diff_row *row, const struct values *sides)
{
    if (has_builds_of(diff, sides[0], sides[1]) && has_builds_of(diff, sides[1], sides[0])) {
        row->section = SECTION_MOVED_LIBRARY;
        row->verdict = "moved";
        return;
    }
    const char *a = row->values[0].data ? buffer_string(&row->values[0]) : "";
    const char *b = row->values[1].data ? buffer_string(&row->values[1]) : "";
    size_t folder_size = strrchr(a, '/') ? (size_t)(strrchr(a, '/') - a) + 1 : 0;
    row->weight += strstr(a, ".cpython-") || strstr(b, ".cpython-") ? 0 : 2;
    row->weight += a[0] && b[0] && strncmp(a, b, folder_size) != 0;
}

static struct diff_row *add_row(struct comparison *comparison, int key,
                                const struct variant *variants, size_t variant_count)
{
    size_t count = 0;
    for (const struct variant *variant = variants; variant < variants + variant_count; variant++) {
        for (size_t index = 0; index < variant->count; index++)
            comparison->ranks[count++] = variant->first[index].rank;
    }
    struct diff_row *row = diff_add_row(comparison->diff, key, comparison->ranks, count);
    if (!row)
        return NULL;
    const struct values *sides = variants->first->sides;
    describe_side(comparison->diff, row, 0, sides);
    describe_side(comparison->diff, row, 1, sides);
    bool is_in_both = sides[0].count > 0 && sides[1].count > 0;
    row->verdict = is_in_both ? "differs" : sides[0].count > 0 ? "only in A" : "only in B";
    row->weight = is_in_both ? 4 : 0;
    if (row->section == SECTION_LIBRARY)
        weigh_library(comparison->diff, row, sides);
    return row;
}

/* ---- Keys ---- */

/* Keys must come in rising order. */
static struct values take_values(const struct rank *rank, size_t *next, int key)
{
    size_t first = *next;
    while (*next < rank->fact_count && rank->facts[*next].key == key)
        ++*next;
    return *next > first ? (struct values){rank->facts + first, *next - first} : (struct values){0};
}

static size_t find_mismatches(struct comparison *comparison, int key, enum diff_section section)
{
    const struct diff *diff = comparison->diff;
    size_t count = 0;
    for (size_t index = 0; index < diff->pair_count; index++) {
        struct rank_pair *pair = &diff->pairs[index];
        struct values a = take_values(pair->a, &pair->next_facts[0], key);
        struct values b = take_values(pair->b, &pair->next_facts[1], key);
        if ((pair->a->recorded & pair->b->recorded & 1U << section) && compare_values(a, b) != 0)
            comparison->mismatches[count++] = (struct mismatch){pair->a->number, {a, b}};
    }
    return count;
}

static int compare_mismatches(const void *first, const void *second)
{
    const struct mismatch *a = first;
    const struct mismatch *b = second;
    int order = compare_values(a->sides[0], b->sides[0]);
    return order != 0 ? order : compare_values(a->sides[1], b->sides[1]);
}

static int compare_variants(const void *first, const void *second)
{
    const struct variant *a = first;
    const struct variant *b = second;
    return a->count != b->count ? COMPARE(b->count, a->count)
                                : COMPARE(a->first->rank, b->first->rank);
}

static void add_variants(struct comparison *comparison, int key, size_t count)
{
    struct mismatch *mismatches = comparison->mismatches;
    struct variant *variants = comparison->variants;
    ARRAY_SORT(mismatches, count, compare_mismatches);
    size_t variant_count = 0;
    for (size_t index = 0; index < count; index++) {
        if (index == 0 || compare_mismatches(&mismatches[index - 1], &mismatches[index]) != 0)
            variants[variant_count++] = (struct variant){&mismatches[index]};
        variants[variant_count - 1].count++;
    }
    ARRAY_SORT(variants, variant_count, compare_variants);
    for (size_t index = 0; index < MIN(variant_count, MOST_VARIANTS); index++) {
        size_t sharing = index + 1 < MOST_VARIANTS ? 1 : variant_count - index;
        struct diff_row *row = add_row(comparison, key, &variants[index], sharing);
        if (row && sharing > 1) {
            row->verdict = "differs in various ways, such as";
            row->weight -= 0.5;
        }
    }
}

/* What one side did not record, as an imported trace has no libraries, is no difference. */
static void note_unrecorded(struct diff *diff, size_t side)
{
    static const char *const names[SECTION_COUNT] = {
        [SECTION_LIBRARY] = "libraries",
        [SECTION_VERSION] = "versions",
        [SECTION_DRIVER] = "GPU driver",
        [SECTION_GPU] = "GPUs",
        [SECTION_ENVIRONMENT] = "environment",
        [SECTION_GPU_WORK] = "GPU work",
        [SECTION_FUNCTION] = "functions (stack samples)",
    };
    unsigned lacking = 0;
    for (size_t index = 0; index < diff->pair_count; index++) {
        const struct rank *ranks[] = {diff->pairs[index].a, diff->pairs[index].b};
        unsigned usual = 1U << SECTION_LIBRARY | 1U << SECTION_ENVIRONMENT;
        lacking |= (ranks[1 - side]->recorded | usual) & ~ranks[side]->recorded;
    }
    AUTO_BUFFER list = {0};
    for (size_t section = 0; section < SECTION_COUNT; section++) {
        if (names[section] && (lacking & 1U << section))
            append_listed(&list, text_of(names[section]));
    }
    if (list.size > 0)
        NOTICE(&diff->notes, "Not compared where %c has no record of them: %s.",
               diff->sides[side].letter, buffer_string(&list));
}

void diff_compare_facts(struct diff *diff)
{
    size_t room = diff->pair_count + 1;
    AUTO_FREE struct mismatch *mismatches = calloc(room, sizeof *mismatches);
    AUTO_FREE struct variant *variants = calloc(room, sizeof *variants);
    AUTO_FREE int64_t *ranks = calloc(room, sizeof *ranks);
    if (!diff_check_memory(diff, mismatches && variants && ranks))
        return;
    struct comparison comparison = {diff, mismatches, variants, ranks};
    int64_t left_out = 0;
    for (int key = 0; key < (int)diff->keys.count; key++) {
        struct key parts = diff_key_parts(diff, key);
        size_t count = find_mismatches(&comparison, key, parts.section);
        if (count > 0 && parts.section == SECTION_ENVIRONMENT && always_differs(parts.name))
            left_out++;
        else if (count > 0)
            add_variants(&comparison, key, count);
    }
    if (left_out > 0)
        NOTICE(&diff->notes, "Left out: %s %s between any two runs, such as ids and ports.",
               format_count(left_out).text,
               plural(left_out, "variable that differs", "variables that differ"));
    note_unrecorded(diff, 0);
    note_unrecorded(diff, 1);
}

#include "client/web/report/totals.h"

enum {
    MOST_KEPT = 180000,
    MOST_SHOWN = 500,
};

struct entry {
    int64_t name_id;
    struct sums sums;
};

static int by_total(const void *first, const void *second)
{
    const struct entry *a = first;
    const struct entry *b = second;
    int order = COMPARE(b->sums.total, a->sums.total);
    return order != 0 ? order : COMPARE(a->name_id, b->name_id);
}

static int by_self(const void *first, const void *second)
{
    int order = COMPARE(((const struct entry *)second)->sums.self,
                        ((const struct entry *)first)->sums.self);
    return order != 0 ? order : by_total(first, second);
}

static struct entry *list_by_total(const struct totals *totals, struct sql *sql)
{
    struct entry *entries = calloc(totals->by_name.count + 1, sizeof *entries);
    if (!sql_check_memory(sql, entries))
        return NULL;
    size_t count = 0;
    MAP_FOR_EACH (struct sums, name, &totals->by_name)
        entries[count++] = (struct entry){(int64_t)name.key.first, *name.value};
    ARRAY_SORT(entries, count, by_total);
    return entries;
}

static void forget_lighter_half(struct totals *totals, struct sql *sql)
{
    size_t count = totals->by_name.count;
    AUTO_FREE struct entry *entries = list_by_total(totals, sql);
    for (size_t index = count / 2; entries && index < count; index++)
        hash_map_remove(&totals->by_name, MAP_KEY(entries[index].name_id, 0));
    totals->has_forgotten = true;
}

static void add_sums(struct sums *sums, struct sums more)
{
    sums->count += more.count;
    sums->total = saturating_add(sums->total, more.total);
    sums->self = saturating_add(sums->self, more.self);
    sums->max = MAX(sums->max, more.max);
}

void totals_add(struct totals *totals, struct sql *sql, int64_t name_id, struct sums sums)
{
    if (totals->by_name.count >= MOST_KEPT)
        forget_lighter_half(totals, sql);
    struct sums *known = hash_map_put(&totals->by_name, MAP_KEY(name_id, 0));
    if (sql_check_memory(sql, known))
        add_sums(known, sums);
    add_sums(&totals->all, sums);
}

static void write_sums(struct buffer *data, const struct sums *sums)
{
    data_integer(data, "count", sums->count);
    data_integer(data, "total", sums->total);
    data_integer(data, "self", sums->self);
    data_integer(data, "max", sums->max);
}

void totals_write(const struct totals *totals, struct report *report, const char *key)
{
    struct buffer *data = &report->data;
    size_t count = totals->by_name.count;
    AUTO_FREE struct entry *entries = list_by_total(totals, &report->reader->sql);
    if (entries && count > MOST_SHOWN)
        qsort(entries + MOST_SHOWN / 2, count - MOST_SHOWN / 2, sizeof *entries, by_self);
    data_open(data, key, '{');
    write_sums(data, &totals->all);
    data_integer(data, "names", (int64_t)count);
    data_integer(data, "inexact", totals->has_forgotten);
    data_open(data, "rows", '[');
    for (size_t index = 0; entries && index < MIN(count, MOST_SHOWN); index++) {
        const struct name *name = reader_name(report->reader, entries[index].name_id);
        data_open(data, NULL, '{');
        data_text(data, "name", name->text, MOST_NAME_SIZE);
        data_text(data, "category", name->category, MOST_LABEL_SIZE);
        write_sums(data, &entries[index].sums);
        data_close(data, '}');
    }
    data_close(data, ']');
    data_close(data, '}');
}

void totals_free(struct totals *totals)
{
    hash_map_free(&totals->by_name);
}

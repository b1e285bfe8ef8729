#include "client/analysis/account/books.h"

static void append_number(struct buffer *key, int64_t number)
{
    buffer_append(key, &number, sizeof number);
}

static void make_key(struct buffer *key, const struct code_site *site)
{
    char marks[] = {(char)site->part,
                    (char)site->activity,
                    (char)site->waits_for_workers,
                    (char)site->is_in_data_loader,
                    (char)site->waits_for_queue,
                    (char)site->is_marked};
    buffer_append(key, marks, sizeof marks);
    append_number(key, site->call.function_id);
    append_number(key, (int64_t)site->depth);
    for (size_t index = 0; index < site->depth; index++) {
        append_number(key, site->path[index].function_id);
        append_number(key, site->path[index].line);
    }
    if (site->depth == 0 && site->span)
        buffer_append_string(key, site->span);
}

static bool copy_parts(struct code_site *site)
{
    const struct stack_frame *path = site->path;
    const char *span = site->span;
    site->path = calloc(site->depth + 1, sizeof *path);
    site->span = span ? strdup(span) : NULL;
    if (!site->path || (span && !site->span)) {
        site->depth = 0;
        site->frame = (struct stack_frame){0};
        return false;
    }
    if (site->depth > 0)
        memcpy(site->path, path, site->depth * sizeof *path);
    else if (span)
        site->frame = (struct stack_frame){text_of(site->span), text_of("")};
    return true;
}

/* After a failure it is the first site, which account_find has made. */
uint32_t site_number(struct account *account, struct code_site site)
{
    AUTO_BUFFER key = {0};
    make_key(&key, &site);
    bool has_room = !key.failed &&
                    ARRAY_RESERVE(account->sites, account->site_capacity, account->site_count + 1);
    int number = has_room ? string_table_intern(&account->books->site_keys, buffer_text(&key)) : -1;
    if (!books_check(account, number >= 0))
        return 0;
    if ((size_t)number == account->site_count) {
        books_check(account, copy_parts(&site));
        account->sites[account->site_count++] = site;
    }
    return (uint32_t)number;
}

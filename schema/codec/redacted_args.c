#include "schema/codec/redacted_args.h"

#include "common/redact.h"

static const char *const telling_keys[] = {"message", "traceback", "status", "command",
                                           "cmd",     "cmdline",   "argv"};

static bool has_url(struct text text)
{
    /* memmem takes long to start, and few short texts have a colon. */
    return memchr(text.data, ':', text.size) && memmem(text.data, text.size, "://", strlen("://"));
}

static bool is_telling_key(struct text key)
{
    for (size_t index = 0; index < COUNT_OF(telling_keys); index++) {
        if (text_equal(key, text_of(telling_keys[index])))
            return true;
    }
    return false;
}

bool arg_string_may_tell_secret(struct text text)
{
    return is_telling_key(text) || has_url(text);
}

/* Most chunks are passed by this alone. */
static bool may_have_secret(const struct event_list *list)
{
    for (size_t index = 0; index < COUNT_OF(telling_keys); index++) {
        if (string_table_find(&list->strings, text_of(telling_keys[index])) >= 0)
            return true;
    }
    return has_url(buffer_text(&list->strings.bytes));
}

/* Leaves the value in `storage` if it returns true, which says that it had a secret. */
static bool redact_value(const struct event_list *list, struct arg arg, struct buffer *storage)
{
    struct text value = string_table_get(&list->strings, (size_t)arg.value);
    bool is_telling = is_telling_key(string_table_get(&list->strings, arg.key));
    enum text_form json = is_telling ? FORM_JSON_ARGUMENTS : FORM_JSON;
    storage->size = 0;
    return (is_telling || has_url(value)) &&
           redact(storage, value, arg.type == ARG_STRING ? FORM_TEXT : json);
}

static int find_secret(const struct event_list *list)
{
    AUTO_BUFFER storage = {0};
    for (const struct arg *arg = list->args; arg < list->args + list->arg_count; arg++) {
        if (arg_is_text(arg->type) && redact_value(list, *arg, &storage))
            return 1;
    }
    return storage.failed ? -ENOMEM : 0;
}

int event_list_redact_args(const struct event_list *list, struct event_list *redacted)
{
    int found = list->arg_count > 0 && may_have_secret(list) ? find_secret(list) : 0;
    if (found <= 0)
        return found;
    if (!ARRAY_RESERVE(redacted->args, redacted->arg_capacity, list->arg_count))
        return -ENOMEM;
    AUTO_BUFFER storage = {0};
    for (const struct arg *arg = list->args; arg < list->args + list->arg_count; arg++) {
        int key =
            string_table_intern(&redacted->strings, string_table_get(&list->strings, arg->key));
        struct arg *copy = &redacted->args[redacted->arg_count++];
        *copy = *arg;
        copy->key = (uint32_t)key;
        if (arg_is_text(arg->type))
            copy->value = string_table_intern(
                &redacted->strings, redact_value(list, *arg, &storage)
                                        ? buffer_text(&storage)
                                        : string_table_get(&list->strings, (size_t)arg->value));
        if (key < 0 || (arg_is_text(arg->type) && copy->value < 0) || storage.failed)
            return -ENOMEM;
    }
    return 1;
}

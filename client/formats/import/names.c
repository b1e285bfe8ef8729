/* Names get their rows as they are first seen, and some have a meaning. */
#include "client/formats/import/state.h"

#define MAX_CACHED_BYTES (8 * MIB)

static enum role role_of(struct text category, struct text name)
{
    /* Those with capitals are from before PyTorch 1.13. */
    static const struct {
        const char *category;
        enum role role;
    } roles[] = {
        {"cpu_op", ROLE_OPERATOR},        {"kernel", ROLE_KERNEL},
        {"Kernel", ROLE_KERNEL},          {"gpu_memcpy", ROLE_TRANSFER},
        {"Memcpy", ROLE_TRANSFER},        {"gpu_memset", ROLE_TRANSFER},
        {"Memset", ROLE_TRANSFER},        {"cuda_sync", ROLE_SYNC},
        {"cuda_runtime", ROLE_CALL},      {"cuda_driver", ROLE_CALL},
        {"Runtime", ROLE_CALL},           {"ac2g", ROLE_LAUNCH_ARROW},
        {"async_gpu", ROLE_LAUNCH_ARROW}, {"async_cpu_to_gpu", ROLE_LAUNCH_ARROW},
        {"profd.step", ROLE_OWN_STEP},    {"profd.missing", ROLE_OWN_GAP},
        {"profd.error", ROLE_OWN_ERROR},
    };
    const struct text step = text_of("ProfilerStep#");
    if (name.size > step.size && memcmp(name.data, step.data, step.size) == 0 &&
        !text_equal(category, text_of("gpu_user_annotation")))
        return ROLE_STEP;
    for (size_t index = 0; index < COUNT_OF(roles); index++) {
        if (text_equal(category, text_of(roles[index].category)))
            return roles[index].role;
    }
    return ROLE_NONE;
}

static NOINLINE struct known_name add_name(struct import *import, struct text category,
                                           struct text name)
{
    int64_t id =
        SQL_INT(import->sql, 0, "SELECT name_id FROM names WHERE name = ? AND category = ?",
                sql_text(name), sql_text(category));
    if (id == 0) {
        SQL_RUN(import->sql, "INSERT INTO names (category, name) VALUES (?, ?)", sql_text(category),
                sql_text(name));
        id = sqlite3_last_insert_rowid(import->sql->db);
    }
    return (struct known_name){(uint32_t)id, role_of(category, name)};
}

struct known_name import_name(struct import *import, struct text category, struct text name)
{
    struct string_table *keys = &import->names.keys;
    if (UNLIKELY(keys->bytes.size + 32 * keys->count > MAX_CACHED_BYTES))
        string_table_clear(keys);
    /* No UTF-8 has the byte between them. */
    struct buffer *key = &import->scratch;
    key->size = 0;
    buffer_append(key, category.data, category.size);
    buffer_append_byte(key, '\xff');
    buffer_append(key, name.data, name.size);
    size_t count = keys->count;
    int index = string_table_intern(keys, buffer_text(key));
    if (!import_has_memory(
            import, index >= 0 && !key->failed &&
                        ARRAY_RESERVE(import->names.items, import->names.capacity, keys->count)))
        return (struct known_name){0};
    if (UNLIKELY(keys->count > count))
        import->names.items[index] = add_name(import, category, name);
    return import->names.items[index];
}

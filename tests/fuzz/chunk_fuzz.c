/* The chunk decoder. An input is a byte for the kind of event, and then what zstd would give: a
 * mutated frame would hardly ever get past the checksum. */
#include "schema/codec/args_json.h"
#include "tests/fuzz/fuzz.h"

#include "common/utf8.h"
#include "common/varint.h"
#include "schema/codec/chunk_codec.h"
#include "schema/sqlite/sql.h"

#include <errno.h>
#include <zstd.h>

/* A few bytes can hold the most events of a chunk, which takes a thousand times longer to check. */
enum {
    MAX_CHECKED_EVENTS = 512
};

#define AUTO_EVENTS CLEANUP(event_list_free) struct event_list

static struct chunk_codec codec;
static struct sql json_checker;

static void add_sample_event(struct event_list *list, int64_t index)
{
    struct event *event = event_list_append(list);
    REQUIRE(event);
    for (size_t field = 0; field < FIELD_COUNT; field++)
        event->fields[field] = index * 100 + (int64_t)field;
    event->depth = index % 3;
    event->span_id = index > 0 ? event[-1].id : 0;
    const struct arg args[] = {{0, ARG_INT, -index},
                               {1, ARG_DOUBLE, double_to_bits(0.1)},
                               {2, ARG_STRING, 3},
                               {3, ARG_JSON, 4}};
    for (int64_t arg = 0; arg < index; arg++)
        REQUIRE(event_list_set_arg(list, args[arg], SIZE_MAX) == 0);
}

static void compress(struct text plain, struct buffer *chunk)
{
    static ZSTD_CCtx *compressor;
    if (!compressor)
        compressor = ZSTD_createCCtx();
    REQUIRE(compressor && buffer_reserve(chunk, ZSTD_compressBound(plain.size)));
    chunk->size =
        ZSTD_compressCCtx(compressor, chunk->data, chunk->capacity, plain.data, plain.size, 1);
    REQUIRE(!ZSTD_isError(chunk->size));
}

/* A span with an integer and a text, and its child. */
static void add_packed_seed(void)
{
    AUTO_BUFFER seed = {0};
    /* clang-format off */
    static const uint8_t plain[] = {
        0, 2,
        32, 0, 4, 1, 'a', 1, 'b',
        36, 0, 5, 5, 100, 2, 0, 0,
        37, 0, 8, 0, 0, 0, 1, 1, 0, 3, 6,
        38, 0, 2, 3, 1,
        39, 0, 2, 1, 2,
        40, 0, 1, 0,
        41, 0, 1, 7,
        42, 0, 4, 0, 128, 5, 6,
        43, 0, 9, 33, 0, 0, 0, 0, 0, 0, 0, 0,
    };
    /* clang-format on */
    AUTO_EVENTS list = {0};
    compress((struct text){(const char *)plain + 1, sizeof plain - 1}, &seed);
    REQUIRE(chunk_decode(&codec, EVENT_SPAN, buffer_text(&seed), &list) == 0);
    fuzz_add_seed((struct text){(const char *)plain, sizeof plain});
}

void fuzz_add_seeds(void)
{
    add_packed_seed();
    static const char *const strings[] = {"a", "open", "user.true_ts", "\"\xc2\xb5\n", "[1,null]"};
    for (enum event_kind kind = EVENT_SPAN; kind < EVENT_KIND_END; kind++) {
        AUTO_EVENTS list = {0};
        for (size_t index = 0; index < COUNT_OF(strings); index++)
            string_table_intern(&list.strings, text_of(strings[index]));
        for (int64_t index = 0; index < 5; index++)
            add_sample_event(&list, index);
        AUTO_BUFFER seed = {0};
        REQUIRE(chunk_encode(&codec, kind, &list, &seed) == 0);
        buffer_clear(&seed);
        buffer_append_byte(&seed, (char)(kind - EVENT_SPAN));
        buffer_append(&seed, codec.plain.data, codec.plain.size);
        fuzz_add_seed(buffer_text(&seed));
    }
}

static void check_same(const struct event_list *first, const struct event_list *second)
{
    REQUIRE(first->count == second->count && first->arg_count == second->arg_count);
    REQUIRE(memcmp(first->events, second->events, first->count * sizeof *first->events) == 0);
    if (first->arg_count == 0)
        return;
    REQUIRE(memcmp(first->args, second->args, first->arg_count * sizeof *first->args) == 0);
    REQUIRE(first->strings.count == second->strings.count);
    for (size_t index = 0; index < first->strings.count; index++)
        REQUIRE(text_equal(string_table_get(&first->strings, index),
                           string_table_get(&second->strings, index)));
}

static bool is_json(struct text text)
{
    if (!json_checker.db) {
        sqlite3 *db = NULL;
        REQUIRE(sqlite3_open(":memory:", &db) == SQLITE_OK);
        sql_init(&json_checker, db);
    }
    return utf8_is_valid(text) && SQL_INT(&json_checker, 0, "SELECT json_valid(?)", sql_text(text));
}

static void check_args_print(const struct event_list *list, const struct event *event)
{
    /* The decoder takes the text of such an argument on trust. */
    bool has_own_json = false;
    for (size_t index = 0; index < event->arg_count; index++)
        has_own_json |= list->args[event->first_arg + index].type == ARG_JSON;
    for (enum args_style style = ARGS_FOR_SQL; style <= ARGS_FOR_TRACE; style++) {
        AUTO_BUFFER json = {0};
        buffer_append_byte(&json, '{');
        event_append_args(&json, list, event, style, NULL);
        buffer_append_byte(&json, '}');
        REQUIRE_OR_SAY(has_own_json || is_json(buffer_text(&json)), buffer_string(&json));
    }
}

static void check_names(enum event_kind kind, const struct event_list *list)
{
    AUTO_BUFFER name_ids = {0};
    REQUIRE(chunk_encode_names(kind, list, &name_ids) == 0);
    for (size_t index = 0; index < list->count; index++)
        REQUIRE(chunk_has_name(buffer_text(&name_ids), list->events[index].name_id));
}

void fuzz_one(struct text input)
{
    if (input.size == 0)
        return;
    enum event_kind kind = EVENT_SPAN + (uint8_t)input.data[0] % (EVENT_KIND_END - EVENT_SPAN);
    struct text plain = {input.data + 1, input.size - 1};
    struct byte_reader start = byte_reader_of(plain);
    uint64_t count = varint_read(&start);
    if (count > MAX_CHECKED_EVENTS && count <= CHUNK_MAX_EVENTS)
        return;
    AUTO_BUFFER chunk = {0};
    compress(plain, &chunk);
    /* Room left by a longer input would hide a read past the end of this one. */
    buffer_free(&codec.plain);
    AUTO_EVENTS decoded = {0};
    int result = chunk_decode(&codec, kind, buffer_text(&chunk), &decoded);
    if (result < 0) {
        REQUIRE(result == -EBADMSG && decoded.count == 0);
        return;
    }
    AUTO_EVENTS again = {0};
    codec.has_rounded_times = input.size % 2;
    REQUIRE(chunk_encode(&codec, kind, &decoded, &chunk) == 0);
    REQUIRE(chunk_decode(&codec, kind, buffer_text(&chunk), &again) == 0);
    check_same(&decoded, &again);
    check_names(kind, &decoded);
    for (size_t index = 0; index < decoded.count; index++) {
        if (decoded.events[index].arg_count > 0)
            check_args_print(&decoded, &decoded.events[index]);
    }
}

#include "proto/shm/batch_builder.h"

#include "common/utf8.h"

/* Strings stop being added past the first figure, except for stacks, which stop past the second.
 * Each limit can be overshot by one event's strings. */
#define STRING_BYTES_FOR_EVENTS (640 * KIB)
#define STRING_BYTES_FOR_STACKS (896 * KIB)
#define STRING_BYTES_RESERVED (1280 * KIB)

/* A thread's name is in each of its messages. */
#define MAX_GIVEN_NAME_SIZE ((size_t)256)

/* What each item can pack to at worst. */
enum {
    PACKED_SPAN = 26,
    PACKED_CHILD_TIME = 9,
    PACKED_POINT = 36,
    PACKED_ARG = 17,
    PACKED_STRING = 10,
    PACKED_THREAD = 160,
    PACKED_LOSS = 36,
};

struct batch_builder *batch_builder_new(void)
{
    struct batch_builder *builder = calloc(1, sizeof *builder);
    if (builder &&
        !string_table_reserve(&builder->strings, BATCH_MAX_STRINGS, STRING_BYTES_RESERVED)) {
        batch_builder_free(builder);
        return NULL;
    }
    return builder;
}

void batch_builder_free(struct batch_builder *builder)
{
    if (builder)
        string_table_free(&builder->strings);
    free(builder);
}

void batch_builder_reset(struct batch_builder *builder, const char *names,
                         const uint32_t *names_size)
{
    if (builder->strings.count > 0) {
        memset(builder->handle_cache, 0, sizeof builder->handle_cache);
        memset(builder->key_cache, 0, sizeof builder->key_cache);
    }
    memset(builder->name_of_string, 0, builder->strings.count * sizeof(uint32_t));
    string_table_clear(&builder->strings);
    builder->names = names;
    builder->names_size = names_size;
    builder->thread = NULL;
    builder->span_count = 0;
    builder->point_count = 0;
    builder->arg_count = 0;
    builder->child_time_count = 0;
    builder->given_name_bytes = 0;
    profd__batch__init(&builder->batch);
    builder->batch.strings = builder->string_data;
    builder->batch.name_category = builder->name_category;
    builder->batch.name_text = builder->name_text;
    builder->batch.threads = builder->thread_pointers;
    builder->batch.losses = builder->loss_pointers;
}

bool batch_builder_has_room(const struct batch_builder *builder)
{
    const size_t events = 2 * MAX_SPAN_DEPTH + BATCH_ROOM_EVENTS;
    const Profd__Batch *batch = &builder->batch;
    size_t strings = MAX(builder->strings.count, batch->n_name_text);
    size_t packed = builder->span_count * PACKED_SPAN + builder->point_count * PACKED_POINT +
                    builder->child_time_count * PACKED_CHILD_TIME +
                    builder->arg_count * PACKED_ARG + strings * PACKED_STRING +
                    batch->n_threads * PACKED_THREAD + batch->n_losses * PACKED_LOSS +
                    builder->given_name_bytes;
    return builder->span_count + events <= BATCH_MAX_SPANS &&
           builder->point_count + events <= BATCH_MAX_POINTS &&
           builder->arg_count + events <= BATCH_MAX_ARGS &&
           strings + 2 * events <= BATCH_MAX_STRINGS && batch->n_threads + 4 <= BATCH_MAX_THREADS &&
           batch->n_losses + (size_t)4 * COUNTED_LOSS_REASONS <= BATCH_MAX_LOSSES &&
           builder->strings.bytes.size <= STRING_BYTES_FOR_EVENTS &&
           packed + STRING_BYTES_RESERVED + 256 * KIB <= BATCH_MAX_PACKED_SIZE;
}

bool batch_builder_has_room_for_stack_name(const struct batch_builder *builder)
{
    return builder->strings.bytes.size <= STRING_BYTES_FOR_STACKS;
}

uint32_t batch_builder_string(struct batch_builder *builder, struct text text)
{
    return (uint32_t)string_table_intern(&builder->strings, text);
}

uint32_t batch_builder_name(struct batch_builder *builder, struct text category, struct text name)
{
    uint32_t category_index = batch_builder_string(builder, category);
    uint32_t text_index = batch_builder_string(builder, name);
    uint32_t *known = &builder->name_of_string[text_index];
    if (*known && builder->name_category[*known - 1] == category_index)
        return *known - 1;
    size_t index = builder->batch.n_name_text++;
    builder->name_category[index] = category_index;
    builder->name_text[index] = text_index;
    *known = (uint32_t)index + 1;
    return (uint32_t)index;
}

/* A handle may be any number that a caller passed. */
static const struct name_entry *find_entry(struct text names, uint32_t handle)
{
    size_t offset = (size_t)handle * NAME_ALIGNMENT;
    if (handle <= NAME_OVERFLOW || offset + sizeof(struct name_entry) > names.size)
        return NULL;
    const struct name_entry *entry = (const void *)(names.data + offset);
    size_t size = entry->size;
    return size <= MAX_STRING_SIZE && offset + sizeof *entry + size <= names.size ? entry : NULL;
}

uint32_t batch_builder_uncached_handle(struct batch_builder *builder, uint32_t handle)
{
    struct text names = {builder->names, LOAD_ACQUIRE(*builder->names_size)};
    const struct name_entry *entry = find_entry(names, handle);
    const struct name_entry *category = entry ? find_entry(names, entry->category) : NULL;
    uint32_t name = 0;
    if (category)
        name = batch_builder_name(builder, (struct text){category->text, category->size},
                                  (struct text){entry->text, entry->size});
    else
        name = batch_builder_name(
            builder, text_of("profd"),
            text_of(handle == NAME_OVERFLOW ? "(too many names)" : "(invalid name)"));
    builder->handle_cache[handle_cache_place(handle)].handle = handle;
    builder->handle_cache[handle_cache_place(handle)].name_plus_one = name + 1;
    return name;
}

void batch_builder_open_thread(struct batch_builder *builder)
{
    Profd__Thread *thread = &builder->threads[builder->batch.n_threads].message;
    profd__thread__init(thread);
    thread->span_start = builder->span_start + builder->span_count;
    thread->span_duration = builder->span_duration + builder->span_count;
    thread->span_name = builder->span_name + builder->span_count;
    thread->span_depth = builder->span_depth + builder->span_count;
    thread->span_flags.data = builder->span_flags + builder->span_count;
    thread->earlier_child_time = builder->child_time + builder->child_time_count;
    thread->point_kind.data = builder->point_kind + builder->point_count;
    thread->point_time = builder->point_time + builder->point_count;
    thread->point_span = builder->point_span + builder->point_count;
    thread->point_name = builder->point_name + builder->point_count;
    thread->point_id = builder->point_id + builder->point_count;
    thread->point_value = builder->point_value + builder->point_count;
    thread->arg_owner = builder->arg_owner + builder->arg_count;
    thread->arg_key = builder->arg_key + builder->arg_count;
    thread->arg_type.data = builder->arg_type + builder->arg_count;
    thread->arg_value = builder->arg_value + builder->arg_count;
    builder->thread = thread;
}

static void take_differences(uint64_t *times, size_t count)
{
    uint64_t previous = 0;
    for (size_t index = 0; index < count; index++) {
        uint64_t time = times[index];
        times[index] = time - previous;
        previous = time;
    }
}

static void use_given_name(struct batch_builder *builder, uint32_t handle)
{
    struct text names = {builder->names, LOAD_ACQUIRE(*builder->names_size)};
    const struct name_entry *entry = find_entry(names, handle);
    if (!entry)
        return;
    struct text name = utf8_cut((struct text){entry->text, entry->size}, MAX_GIVEN_NAME_SIZE).kept;
    builder->thread->name = bytes_of_text(name);
    builder->given_name_bytes += name.size;
}

void batch_builder_close_thread(struct batch_builder *builder,
                                const struct thread_identity *identity, int64_t end)
{
    Profd__Thread *thread = builder->thread;
    char *name = (char *)builder->threads[builder->batch.n_threads].name;
    memcpy(name, identity->name, sizeof identity->name);
    thread->name = bytes_of_text((struct text){name, strnlen(name, sizeof identity->name)});
    if (identity->given_name != 0)
        use_given_name(builder, (uint32_t)identity->given_name);
    thread->serial = identity->serial;
    thread->tid = (uint32_t)identity->tid;
    thread->start = (uint64_t)identity->start;
    thread->end = (uint64_t)end;

    size_t spans = thread->n_span_start;
    thread->n_span_duration = thread->n_span_name = thread->n_span_depth = spans;
    thread->span_flags.len = spans;
    take_differences(thread->span_start, spans);
    size_t points = thread->n_point_time;
    thread->n_point_span = thread->n_point_name = thread->n_point_id = points;
    thread->n_point_value = thread->point_kind.len = points;
    take_differences(thread->point_time, points);
    thread->n_arg_key = thread->n_arg_value = thread->arg_type.len = thread->n_arg_owner;

    builder->thread_pointers[builder->batch.n_threads++] = thread;
    builder->thread = NULL;
}

void batch_builder_add_child_time(struct batch_builder *builder, int64_t child_time)
{
    builder->child_time[builder->child_time_count++] = (uint64_t)child_time;
    builder->thread->n_earlier_child_time++;
}

void batch_builder_add_loss(struct batch_builder *builder, Profd__LossReason reason, int64_t start,
                            int64_t end, uint64_t events)
{
    Profd__Loss *loss = &builder->losses[builder->batch.n_losses];
    profd__loss__init(loss);
    loss->reason = reason;
    loss->start = (uint64_t)MIN(start, end);
    loss->end = (uint64_t)end;
    loss->events = events;
    builder->loss_pointers[builder->batch.n_losses++] = loss;
}

uint32_t batch_builder_add_point(struct batch_builder *builder, const struct batch_point *point)
{
    size_t index = builder->point_count++;
    builder->point_kind[index] = (uint8_t)point->kind;
    builder->point_time[index] = (uint64_t)point->time;
    builder->point_span[index] = point->span_plus_one;
    builder->point_name[index] = point->name;
    builder->point_id[index] = point->id;
    builder->point_value[index] = point->value;
    return (uint32_t)builder->thread->n_point_time++ * 2 + 1;
}

Profd__Batch *batch_builder_finish(struct batch_builder *builder)
{
    for (size_t index = 0; index < builder->strings.count; index++)
        builder->string_data[index] = bytes_of_text(string_table_get(&builder->strings, index));
    builder->batch.n_strings = builder->strings.count;
    builder->batch.n_name_category = builder->batch.n_name_text;
    return &builder->batch;
}

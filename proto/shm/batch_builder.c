#include "proto/shm/batch_builder.h"

#include "common/utf8.h"

/* Strings stop being added past the first figure, except for stacks, which stop past the second.
 * Each limit can be overshot by one event's strings. */
#define STRING_BYTES_FOR_EVENTS (640 * KIB)
#define STRING_BYTES_FOR_STACKS (896 * KIB)
#define STRING_BYTES_RESERVED (1280 * KIB)

/* A name that is not sought among the batch's strings may be there twice. */
#define LONGEST_UNSOUGHT_NAME KIB

/* A thread's name is in each of its messages. */
#define MAX_GIVEN_NAME_SIZE ((size_t)256)

/* What each item can pack to at worst. */
enum {
    SPAN_BYTES = 26,
    CHILD_TIME_BYTES = 9,
    POINT_BYTES = 36,
    ARG_BYTES = 17,
    STRING_BYTES = 10,
    THREAD_BYTES = 160,
    LOSS_BYTES = 36,
};

_Static_assert((int)BATCH_MAX_STRINGS <= PACKER_BATCH_STRINGS, "a packed name has 16 bits");

struct batch_builder *batch_builder_new(void)
{
    struct batch_builder *builder = calloc(1, sizeof *builder);
    if (builder &&
        !string_table_reserve(&builder->interned, BATCH_MAX_STRINGS, STRING_BYTES_RESERVED)) {
        batch_builder_free(builder);
        return NULL;
    }
    return builder;
}

void batch_builder_free(struct batch_builder *builder)
{
    if (builder)
        string_table_free(&builder->interned);
    free(builder);
}

void batch_builder_reset(struct batch_builder *builder, const char *names,
                         const uint32_t *names_size)
{
    if (builder->batch.n_strings > 0) {
        memset(builder->handle_cache, 0, sizeof builder->handle_cache);
        memset(builder->key_cache, 0, sizeof builder->key_cache);
    }
    if (builder->pair_word_count > 0)
        memset(builder->pair_cache, 0, sizeof builder->pair_cache);
    memset(builder->name_of_string, 0, builder->batch.n_strings * sizeof(uint32_t));
    string_table_clear(&builder->interned);
    builder->names = names;
    builder->names_size = names_size;
    builder->thread = NULL;
    builder->span_count = 0;
    builder->point_count = 0;
    builder->arg_count = 0;
    builder->child_time_count = 0;
    builder->given_name_bytes = 0;
    builder->string_bytes = 0;
    builder->packed_span_count = 0;
    builder->packed_words = 0;
    builder->pair_word_count = 0;
    builder->last_category = 0;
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
    size_t strings = MAX(builder->batch.n_strings, batch->n_name_text);
    size_t packed = builder->span_count * SPAN_BYTES + builder->point_count * POINT_BYTES +
                    builder->child_time_count * CHILD_TIME_BYTES + builder->arg_count * ARG_BYTES +
                    strings * STRING_BYTES + batch->n_threads * THREAD_BYTES +
                    batch->n_losses * LOSS_BYTES + builder->given_name_bytes +
                    builder->packed_words * sizeof *builder->packed;
    return builder->span_count + events <= BATCH_MAX_SPANS &&
           builder->point_count + events <= BATCH_MAX_POINTS &&
           builder->arg_count + events <= BATCH_MAX_ARGS &&
           strings + 2 * events <= BATCH_MAX_STRINGS && batch->n_threads + 4 <= BATCH_MAX_THREADS &&
           batch->n_losses + (size_t)4 * COUNTED_LOSS_REASONS <= BATCH_MAX_LOSSES &&
           builder->string_bytes <= STRING_BYTES_FOR_EVENTS &&
           packed + STRING_BYTES_RESERVED + 256 * KIB <= BATCH_MAX_PACKED_SIZE;
}

bool batch_builder_has_room_for_stack_name(const struct batch_builder *builder)
{
    return builder->string_bytes <= STRING_BYTES_FOR_STACKS;
}

/* The text must last as long as the batch. */
static uint32_t add_string(struct batch_builder *builder, struct text text)
{
    builder->string_data[builder->batch.n_strings] = bytes_of_text(text);
    builder->string_bytes += text.size;
    return (uint32_t)builder->batch.n_strings++;
}

uint32_t batch_builder_string(struct batch_builder *builder, struct text text)
{
    size_t known = builder->interned.count;
    size_t index = (size_t)string_table_intern(&builder->interned, text);
    if (index == known)
        builder->string_of_interned[index] =
            add_string(builder, string_table_get(&builder->interned, index));
    return builder->string_of_interned[index];
}

struct cached_pair batch_builder_uncached_pair(struct batch_builder *builder, const uint64_t *words,
                                               uint32_t key_size, uint32_t size,
                                               struct cached_pair *cached)
{
    const char *text = (const char *)words;
    struct cached_pair pair = {key_size << 16 | size, (uint32_t)builder->pair_word_count};
    pair.value = batch_builder_string(builder, (struct text){text + key_size, size - key_size});
    pair.key = batch_builder_string(builder, (struct text){text, key_size});
    size_t count = words_for(size);
    if (cached && cached->sizes == 0 && pair.first_word + count <= BATCH_PAIR_CACHE_WORDS) {
        uint64_t *known =
            memcpy(builder->pair_words + pair.first_word, words, count * sizeof *words);
        known[count - 1] = last_word_of_pair(words, size);
        builder->pair_word_count += count;
        *cached = pair;
    }
    return pair;
}

static uint32_t add_name(struct batch_builder *builder, uint32_t category, uint32_t text)
{
    size_t index = builder->batch.n_name_text++;
    builder->name_category[index] = category;
    builder->name_text[index] = text;
    return (uint32_t)index;
}

uint32_t batch_builder_name(struct batch_builder *builder, struct text category, struct text name)
{
    uint32_t category_index = batch_builder_string(builder, category);
    uint32_t text_index = batch_builder_string(builder, name);
    uint32_t *known = &builder->name_of_string[text_index];
    if (!*known || builder->name_category[*known - 1] != category_index)
        *known = add_name(builder, category_index, text_index) + 1;
    return *known - 1;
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

static struct text text_of_entry(const struct name_entry *entry)
{
    return (struct text){entry->text, entry->size};
}

/* For one that the batch cannot have yet, which needs neither a search nor a copy. */
static uint32_t add_new_name(struct batch_builder *builder, const struct name_entry *entry,
                             const struct name_entry *category)
{
    if (builder->last_category != entry->category) {
        builder->last_category = entry->category;
        builder->last_category_string = batch_builder_string(builder, text_of_entry(category));
    }
    return add_name(builder, builder->last_category_string,
                    add_string(builder, text_of_entry(entry)));
}

uint32_t batch_builder_uncached_handle(struct batch_builder *builder, uint32_t handle)
{
    struct text names = {builder->names, LOAD_ACQUIRE(*builder->names_size)};
    const struct name_entry *entry = find_entry(names, handle);
    const struct name_entry *category = entry ? find_entry(names, entry->category) : NULL;
    struct cached_handle *cached = &builder->handle_cache[handle_cache_place(handle)];
    uint32_t name = 0;
    if (!category)
        name = batch_builder_name(
            builder, text_of("profd"),
            text_of(handle == NAME_OVERFLOW ? "(too many names)" : "(invalid name)"));
    else if (cached->name_plus_one == 0 && entry->size <= LONGEST_UNSOUGHT_NAME)
        name = add_new_name(builder, entry, category);
    else
        name = batch_builder_name(builder, text_of_entry(category), text_of_entry(entry));
    *cached = (struct cached_handle){handle, name + 1};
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

/* The thread's columns are the builder's last, so what is packed of them is free again. */
static void pack_spans(struct batch_builder *builder, Profd__Thread *thread)
{
    size_t spans = thread->n_span_start;
    size_t args = thread->n_arg_owner;
    if (builder->packed_span_count + spans > PACKED_SPANS_IN_BATCH ||
        builder->packed_words + words_for(span_packer_room_for(thread)) > BATCH_PACKED_WORDS)
        return;
    builder->packed_words += words_for(
        span_packer_pack(&builder->packer, thread, builder->packed + builder->packed_words));
    builder->packed_span_count += packed_span_count(thread);
    builder->span_count -= spans - thread->n_span_start;
    builder->arg_count -= args - thread->n_arg_owner;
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

    if (builder->packs_spans)
        pack_spans(builder, thread);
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
    builder->batch.n_name_category = builder->batch.n_name_text;
    return &builder->batch;
}

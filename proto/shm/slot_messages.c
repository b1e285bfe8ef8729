/* The Thread message that a slot is being read into, as threads come and go in it. */
#include "proto/shm/slot_reading.h"

#include "proto/shm/stack_text.h"

uint32_t reading_stack_name(struct batch_builder *builder, const struct stack_text *text,
                            uint32_t name)
{
    struct stack_text_copy copy;
    if (!batch_builder_has_room_for_stack_name(builder))
        return batch_builder_handle(builder, NAME_OVERFLOW);
    if ((name & NAME_IS_TEXT) && stack_text_read(text, name, &copy))
        return batch_builder_name(builder, copy.category, copy.name);
    return batch_builder_handle(builder, name);
}

void reading_open_message(struct reading *reading)
{
    if (reading->builder->thread)
        return;
    batch_builder_open_thread(reading->builder);
    reading->carried_depth = reading->cursor->depth;
    for (uint32_t depth = 0; depth < reading->cursor->depth; depth++) {
        const struct open_span *span = &reading->cursor->spans[depth];
        uint32_t name =
            reading_stack_name(reading->builder, &reading->slot->reader_text, span->name);
        reading->index_at_depth[depth] =
            batch_builder_add_span(reading->builder, span->start, name, depth, span->flags);
        batch_builder_add_child_time(reading->builder, span->child_time);
    }
}

/* The ring is about to give up the only copy of the open spans' one-off names. */
static void keep_text_names(struct reading *reading)
{
    const struct batch_builder *builder = reading->builder;
    uint32_t below = 0;
    for (uint32_t depth = 0; depth < reading->cursor->depth; depth++) {
        uint32_t *name = &reading->cursor->spans[depth].name;
        if ((*name & NAME_IS_TEXT) && depth >= reading->carried_depth) {
            uint32_t index = builder->thread->span_name[reading->index_at_depth[depth]];
            *name =
                stack_text_push(&reading->slot->reader_text, below,
                                text_of_bytes(builder->string_data[builder->name_category[index]]),
                                text_of_bytes(builder->string_data[builder->name_text[index]]));
        }
        if (*name & NAME_IS_TEXT)
            below = *name;
    }
}

void reading_close_message(struct reading *reading)
{
    keep_text_names(reading);
    batch_builder_close_thread(reading->builder, &reading->cursor->thread, 0);
}

void reading_end_thread(struct reading *reading, int64_t time)
{
    struct slot_cursor *cursor = reading->cursor;
    if (!cursor->is_live)
        return;
    reading_open_message(reading);
    batch_builder_close_thread(reading->builder, &cursor->thread, MAX(time, cursor->thread.start));
    cursor->is_live = false;
    cursor->depth = 0;
}

void reading_adopt_thread(struct reading *reading, const struct thread_identity *identity)
{
    struct slot_cursor *cursor = reading->cursor;
    if (!cursor->is_live || identity->serial != cursor->thread.serial) {
        reading_end_thread(reading, MAX(cursor->last_time, reading->drain->scale.base.time));
        cursor->last_time = 0;
    }
    cursor->thread = *identity;
    cursor->is_live = identity->serial != 0;
    if (cursor->is_live)
        reading_open_message(reading);
}

#include "schema/sqlite/gathering.h"

int gathering_flush(struct gathering *gathering)
{
    size_t size = gathering->bytes.size;
    buffer_clear(&gathering->bytes);
    return size == 0 ? SQLITE_OK
                     : gathering->methods->xWrite(gathering->file, gathering->bytes.data, (int)size,
                                                  gathering->offset);
}

/* Blocks end at multiples of their size, so that the kernel can keep each in one piece. */
int gathering_write(struct gathering *gathering, const void *data, size_t size, int64_t offset)
{
    struct buffer *bytes = &gathering->bytes;
    int code = SQLITE_OK;
    if (offset != gathering->offset + (int64_t)bytes->size)
        code = gathering_flush(gathering);
    for (size_t done = 0; code == SQLITE_OK && done < size;) {
        if (bytes->size == 0 && !buffer_reserve(bytes, GATHERED_BYTES))
            return SQLITE_IOERR_NOMEM;
        if (bytes->size == 0)
            gathering->offset = offset + (int64_t)done;
        size_t room = GATHERED_BYTES - ((size_t)offset + done) % GATHERED_BYTES;
        size_t part = MIN(size - done, room);
        buffer_append(bytes, (const char *)data + done, part);
        done += part;
        if (part == room)
            code = gathering_flush(gathering);
    }
    return code;
}

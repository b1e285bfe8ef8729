/* A file of the triggers that have fired and are not saved yet, in case the daemon is killed. */
#include "daemon/store/state.h"

#include "common/utf8.h"
#include "daemon/base/log.h"

#include <stdio.h>
#include <unistd.h>

#define FILE_NAME "/.pending-triggers"
#define MAX_FILE_SIZE (8 * MIB)

/* A release with another layout ignores the file. */
struct record {
    uint64_t size;
    struct trigger trigger;
};

static bool write_records(const char *path, const struct triggers *triggers)
{
    FILE *file = fopen(path, "we");
    if (!file)
        return false;
    for (size_t index = 0; index < triggers->count; index++) {
        struct record record = {sizeof record, triggers->firings[index].trigger};
        if (triggers->firings[index].is_pending)
            fwrite(&record, sizeof record, 1, file);
    }
    bool is_whole = !ferror(file);
    return fclose(file) == 0 && is_whole;
}

void pending_triggers_write(const struct triggers *triggers, const char *folder)
{
    AUTO_BUFFER path = {0};
    AUTO_BUFFER draft = {0};
    buffer_printf(&path, "%s" FILE_NAME, folder);
    buffer_printf(&draft, "%s" FILE_NAME ".new", folder);
    bool has_any = false;
    for (size_t index = 0; index < triggers->count; index++)
        has_any |= triggers->firings[index].is_pending;
    if (!has_any) {
        unlink(buffer_string(&path));
    } else if (!write_records(buffer_string(&draft), triggers) ||
               rename(buffer_string(&draft), buffer_string(&path)) < 0) {
        log_limited("cannot write %s: %m; SIGKILL would lose the triggers that are waiting",
                    buffer_string(&path));
        unlink(buffer_string(&draft));
    }
}

#define REPAIR(to, from)                                                                           \
    utf8_copy_repaired(to, sizeof(to), (struct text){from, strnlen(from, sizeof(from))})

void pending_triggers_read(struct store *store)
{
    AUTO_BUFFER path = {0};
    AUTO_BUFFER contents = {0};
    buffer_printf(&path, "%s" FILE_NAME, store->folder);
    if (buffer_read_file(&contents, buffer_string(&path), MAX_FILE_SIZE) < 0)
        return;
    struct record record;
    for (size_t at = 0; at + sizeof record <= contents.size; at += sizeof record) {
        memcpy(&record, contents.data + at, sizeof record);
        struct trigger trigger = record.trigger;
        REPAIR(trigger.kind, record.trigger.kind);
        REPAIR(trigger.detail, record.trigger.detail);
        REPAIR(trigger.process_name, record.trigger.process_name);
        REPAIR(trigger.job, record.trigger.job);
        /* The kind becomes part of a file's name. */
        if (record.size == sizeof record &&
            session_name_check(trigger.kind, &(struct failure){""}) == 0)
            triggers_take_over(store, &trigger);
    }
    pending_triggers_write(&store->triggers, store->folder);
}

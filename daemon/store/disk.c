#include "daemon/store/disk.h"

#include "common/fair_share.h"
#include "daemon/base/job_key.h"
#include "daemon/base/log.h"
#include "daemon/store/state.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#define NO_LIMIT (INT64_MAX / 4)
#define SERVICE_FLOOR ((int64_t)(1024 * MIB))
#define PLAIN_FLOOR ((int64_t)(128 * MIB)) /* whoever asks for a recording wants it more */
#define LEAST_RECENT ((int64_t)(64 * MIB))

/* ---- What the folder holds ---- */

/* A file that a user has put there under such a name is not one. */
static bool read_triggered(const char *folder, struct triggered_session *session)
{
    AUTO_BUFFER storage = {0};
    const char *path = session_path(&storage, folder, session->name);
    CLEANUP(sql_close) struct sql sql = {0};
    session_file_open_own(&sql, path);
    struct trigger *trigger = &session->trigger;
    char name[sizeof session->name];
    sql_meta_text(&sql, "name", name, sizeof name);
    sql_meta_text(&sql, "trigger", trigger->kind, sizeof trigger->kind);
    sql_meta_text(&sql, "trigger_detail", trigger->detail, sizeof trigger->detail);
    sql_meta_text(&sql, "trigger_process", trigger->process_name, sizeof trigger->process_name);
    sql_meta_text(&sql, "trigger_job", trigger->job, sizeof trigger->job);
    trigger->uid = (uid_t)SQL_META(&sql, "trigger_uid", 0);
    trigger->pid = (pid_t)SQL_META(&sql, "trigger_pid", 0);
    trigger->ts = SQL_META(&sql, "trigger_ts", 0);
    return !sql.error && trigger->kind[0] && strcmp(name, session->name) == 0;
}

static void note_triggered(struct store *store, const char *file_name, int64_t size)
{
    struct disk_state *disk = &store->disk;
    struct triggered_session found = {.size = size, .is_present = true};
    snprintf(found.name, sizeof found.name, "%.*s",
             (int)(strlen(file_name) - strlen(SESSION_SUFFIX)), file_name);
    size_t index = 0;
    while (index < disk->triggered_count && strcmp(disk->triggered[index].name, found.name) != 0)
        index++;
    bool is_known = index < disk->triggered_count;
    if (!is_known && !read_triggered(store->folder, &found))
        return;
    AUTO_LOCK(&store->lock);
    if (is_known) {
        disk->triggered[index].is_present = true;
    } else if (ARRAY_RESERVE(disk->triggered, disk->triggered_capacity, index + 1)) {
        for (; index > 0 && disk->triggered[index - 1].trigger.ts > found.trigger.ts; index--)
            disk->triggered[index] = disk->triggered[index - 1];
        disk->triggered[index] = found;
        disk->triggered_count++;
    }
}

static void forget_deleted_triggered(struct store *store)
{
    AUTO_LOCK(&store->lock);
    size_t kept = 0;
    for (size_t index = 0; index < store->disk.triggered_count; index++) {
        bool is_present = store->disk.triggered[index].is_present;
        store->disk.triggered[index].is_present = false;
        if (is_present)
            store->disk.triggered[kept++] = store->disk.triggered[index];
    }
    store->disk.triggered_count = kept;
}

static int64_t measure_open_sessions(struct store *store)
{
    int64_t total = 0;
    for (struct open_session *open = store->sessions; open; open = open->next) {
        AUTO_BUFFER path = {0};
        session_path(&path, store->folder, open->name);
        int64_t size = path.failed ? open->size : session_file_size(buffer_string(&path));
        open->size = size;
        total += MAX(size, 0);
    }
    return total;
}

void disk_scan(struct store *store)
{
    DIR *folder = opendir(store->folder);
    if (!folder)
        return;
    int64_t total = 0;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        struct stat status;
        if (fstatat(dirfd(folder), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
            !S_ISREG(status.st_mode))
            continue;
        /* A copy is about to take the place of a file that is counted. */
        total +=
            ends_with(entry->d_name, SESSION_SUFFIX SESSION_REWRITE_SUFFIX) ? 0 : status.st_size;
        if (starts_with(entry->d_name, SESSION_TRIGGER_PREFIX) &&
            ends_with(entry->d_name, SESSION_SUFFIX))
            note_triggered(store, entry->d_name, status.st_size);
    }
    closedir(folder);
    forget_deleted_triggered(store);
    int64_t open_bytes = measure_open_sessions(store);
    store->disk.closed_bytes = MAX(total - open_bytes, 0);
}

/* ---- Keeping within the limits ---- */

static int64_t triggered_bytes(const struct disk_state *disk)
{
    int64_t total = 0;
    for (size_t index = 0; index < disk->triggered_count; index++)
        total += disk->triggered[index].size;
    return total;
}

/* The largest user pays, with their largest job, and that with the oldest of its largest kind, so
 * that routine slow steps leave a death alone. Jobs that have one each go together, or a new one
 * could never stay beside smaller old ones. */
static size_t choose_triggered(const struct disk_state *disk)
{
    size_t count = disk->triggered_count;
    AUTO_FREE struct consumer *all = calloc(count, sizeof *all);
    CLEANUP(hash_map_free) struct hash_map counts = HASH_MAP_OF(size_t);
    for (size_t index = 0; index < count; index++) {
        const struct trigger *trigger = &disk->triggered[index].trigger;
        uint64_t job = job_key(trigger->job, trigger->process_name);
        size_t *of_job = hash_map_put(&counts, MAP_KEY(trigger->uid, job));
        if (!all || !of_job)
            return 0;
        ++*of_job;
    }
    for (size_t index = 0; index < count; index++) {
        const struct trigger *trigger = &disk->triggered[index].trigger;
        uint64_t job = job_key(trigger->job, trigger->process_name);
        const size_t *of_job = hash_map_get(&counts, MAP_KEY(trigger->uid, job));
        all[index] = (struct consumer){
            {trigger->uid, *of_job > 1 ? job : 0, text_hash(text_of(trigger->kind))},
            disk->triggered[index].size,
            trigger->ts,
            (int64_t)index};
    }
    consumers_sort(all, count);
    const struct consumer *payer = consumers_choose_payer(all, count);
    return payer ? (size_t)payer->id : 0;
}

/* Returns its size. */
static int64_t remove_oldest_triggered(struct store *store, const char *why)
{
    size_t index = choose_triggered(&store->disk);
    struct triggered_session oldest = store->disk.triggered[index];
    AUTO_BUFFER path = {0};
    bool was_removed = session_file_remove(session_path(&path, store->folder, oldest.name)) == 0;
    if (was_removed)
        log_message("removed session %s, %s", oldest.name, why);
    AUTO_LOCK(&store->lock);
    memmove(store->disk.triggered + index, store->disk.triggered + index + 1,
            (--store->disk.triggered_count - index) * sizeof oldest);
    int64_t size = was_removed ? oldest.size : 0;
    store->disk.closed_bytes -= MIN(size, store->disk.closed_bytes);
    return size;
}

/* A session's new file was given its room when it began, and nothing must give way for it again. */
static int64_t copied_bytes(const struct store *store)
{
    int64_t total = 0;
    for (const struct open_session *open = store->sessions; open; open = open->next) {
        AUTO_BUFFER path = {0};
        session_path(&path, store->folder, open->name);
        buffer_append_string(&path, SESSION_REWRITE_SUFFIX);
        struct stat status;
        total += stat(buffer_string(&path), &status) == 0 ? status.st_size : 0;
    }
    return total;
}

/* Returns what the folder may hold at most, as far as its disk and its budget go. */
static int64_t measure(struct store *store, struct disk_report *disk)
{
    const struct config *config = &store->config;
    struct statvfs system;
    bool is_known = statvfs(store->folder, &system) == 0 && system.f_blocks > 0;
    int64_t whole = is_known ? (int64_t)(system.f_blocks * system.f_frsize) : NO_LIMIT;
    int64_t usual_floor = store->is_service ? SERVICE_FLOOR : PLAIN_FLOOR;
    *disk = (struct disk_report){
        .used = store->disk.closed_bytes + measure_open_sessions(store),
        .max_size = config->disk.max_size,
        .free = is_known ? (int64_t)(system.f_bavail * system.f_frsize) + copied_bytes(store)
                         : NO_LIMIT,
        .min_free = config->disk.min_free == CONFIG_AUTOMATIC ? MIN(whole / 20, usual_floor)
                                                              : config->disk.min_free,
    };
    return disk->max_size > 0 ? MIN(whole, disk->max_size) : whole;
}

int64_t disk_room(const struct disk_report *disk)
{
    int64_t on_disk = disk->free - disk->min_free;
    return disk->max_size > 0 ? MIN(on_disk, disk->max_size - disk->used) : on_disk;
}

static struct spare_disk spare_disk(const struct disk_report *disk)
{
    return (struct spare_disk){disk->free - disk->min_free, disk->free - disk->min_free / 2};
}

/* It stays a little short of the room, so that other sessions can grow while it shrinks. Returns
 * how much it could give up. */
static int64_t fit_recent(struct store *store, const struct disk_report *disk, int64_t capacity)
{
    struct open_session *recent = store_find_recent(store);
    if (!recent)
        return 0;
    const struct config *config = &store->config;
    int64_t most = config->recent.max_size > 0 ? config->recent.max_size : NO_LIMIT;
    int64_t least = MIN(CLAMP(capacity / 16, MIN_SESSION_BUDGET, LEAST_RECENT), most);
    int64_t size = MAX(recent->size, 0);
    int64_t budget = (size + disk_room(disk)) / 6 * 5;
    struct writer_status status = writer_status(recent->writer);
    /* Shrinking takes about as much of the log as is left to copy afterwards. */
    if (status.rewrite.lacks_room)
        budget = MIN(MIN(budget, status.retention.max_size), spare_disk(disk).lasting / 2);
    budget = CLAMP(budget, least, most);
    struct retention wanted = {true, config->recent.keep, budget, config->recent.outline,
                               config->recent.history};
    int64_t change = llabs(budget - status.retention.max_size);
    if (change > budget / 32 || (change > 0 && (budget == most || budget == least)) ||
        wanted.keep != status.retention.keep || wanted.outline != status.retention.outline ||
        wanted.history != status.retention.history)
        writer_set_retention(recent->writer, &wanted);
    bool can_shrink = !status.rewrite.failure.message[0] && !status.is_maintenance_failing;
    return can_shrink ? MAX(size - least - least / 10, 0) : 0;
}

void disk_enforce(struct store *store)
{
    int64_t trigger_budget = store->config.triggers.max_size;
    while (trigger_budget > 0 && triggered_bytes(&store->disk) > trigger_budget)
        remove_oldest_triggered(store, "as triggered sessions are over their budget");
    struct disk_report disk;
    int64_t capacity = measure(store, &disk);
    int64_t room = disk_room(&disk) + fit_recent(store, &disk, capacity);
    while (room < 0 && store->disk.triggered_count > 0) {
        room += remove_oldest_triggered(store, "as the folder or its disk is full");
        store_count_lost_trigger(store);
    }
    /* Without some slack, recording would stop and start with every commit. */
    store->disk.is_short_of_space =
        room < (store->disk.is_short_of_space ? MIN_SESSION_BUDGET / 4 : 0);
    for (struct open_session *open = store->sessions; open; open = open->next) {
        writer_set_short_of_space(open->writer,
                                  store->disk.is_short_of_space && session_is_users(open->name));
        writer_set_spare_disk(open->writer, spare_disk(&disk));
    }
    disk.spare = MIN(room + triggered_bytes(&store->disk), spare_disk(&disk).brief);
    AUTO_LOCK(&store->lock);
    store->disk.report = disk;
}

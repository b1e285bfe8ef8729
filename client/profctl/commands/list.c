#include "client/profctl/cli/table.h"
#include "client/profctl/commands/commands.h"
#include "client/profctl/control/catalog.h"
#include "schema/session/session_file.h"

struct entry {
    const char *name;
    struct session_summary summary; /* with the state that is shown */
    int64_t size;
    struct session_facts facts;
    bool is_readable;
};

static void describe(struct entry *entry, struct daemon_link *link, const char *folder)
{
    AUTO_BUFFER storage = {0};
    session_path(&storage, folder, entry->name);
    const char *path = buffer_string(&storage);
    entry->size = session_file_size(path);
    AUTO_SESSION session = {0};
    session_open_file(&session, path);
    if (session.is_plain_export) {
        snprintf(entry->summary.state, sizeof entry->summary.state, "plain export");
        return;
    }
    entry->summary = session.summary;
    entry->facts = session_facts_of(&session, &SELECT_ALL);
    entry->facts.lost = catalog_lost(link, &session, entry->facts.lost);
    entry->is_readable = say_outcome(session_check(&session, &unsaid)) == 0;
    snprintf(entry->summary.state, sizeof entry->summary.state, "%s",
             entry->is_readable ? catalog_state(link, path, &session.summary) : "unreadable");
}

static int compare_starts(const void *first, const void *second)
{
    return COMPARE(((const struct entry *)first)->summary.first_ts,
                   ((const struct entry *)second)->summary.first_ts);
}

static void add_row(struct table *table, const struct entry *entry)
{
    struct cell cells[] = {
        cell_string(entry->name),
        cell_string(entry->summary.state),
        cell_number(CELL_SIZE, entry->size),
        cell_number(CELL_TIME, entry->summary.first_ts),
        cell_number(CELL_DURATION, entry->summary.last_ts - entry->summary.first_ts),
        cell_number(CELL_COUNT, entry->facts.processes),
        cell_number(CELL_COUNT, entry->facts.spans),
        cell_number(CELL_COUNT, entry->facts.lost),
    };
    for (size_t column = 3; column < COUNT_OF(cells) && !entry->is_readable; column++)
        cells[column].kind = CELL_NULL;
    table_add_row(table, cells);
}

static int list_sessions(const struct arguments *arguments)
{
    static const char *const columns[] = {"name", "state",     "size",  "start",
                                          "dur",  "processes", "spans", "lost"};
    AUTO_DAEMON_LINK link = {arguments};
    AUTO_BUFFER folder = {0};
    AUTO_BUFFER names = {0};
    if (catalog_folder(&link, &folder) != 0)
        return EXIT_FAILURE;
    int result = session_list(buffer_string(&folder), &names);
    if (result < 0)
        return SAY_FAILURE("cannot list %s: %s", buffer_string(&folder), strerror(-result));
    AUTO_FREE struct entry *entries = calloc(names.size / 2 + 1, sizeof *entries);
    if (!entries)
        return SAY_FAILURE("cannot list %s: out of memory", buffer_string(&folder));
    size_t count = 0;
    FOR_EACH_STRING (name, &names) {
        entries[count].name = name;
        describe(&entries[count++], &link, buffer_string(&folder));
    }
    ARRAY_SORT(entries, count, compare_starts);
    AUTO_TABLE table = table_new(arguments->format, columns, COUNT_OF(columns));
    for (size_t index = 0; index < count; index++)
        add_row(&table, &entries[index]);
    return table_end(&table);
}

const struct command command_list = {
    .name = "list",
    .operands = "",
    .summary = "list the stored sessions",
    .description = "Lists the stored sessions, oldest first. It needs no daemon.\n",
    .examples = "  profctl list\n"
                "  profctl list --dir hosts/ --format csv\n",
    .options = TAKES(TABLE_FORMAT) | TAKES(DIR),
    .run = list_sessions,
};

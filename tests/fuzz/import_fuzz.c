/* The importer, from a trace's text to its chunks. An input is the whole file. */
#include "schema/codec/args_json.h"
#include "tests/fuzz/fuzz.h"

#include "client/formats/import/state.h"
#include "common/utf8.h"
#include "schema/codec/chunk_codec.h"
#include "schema/rows/histogram.h"

#include <sys/mman.h>
#include <unistd.h>

void fuzz_add_seeds(void)
{
    /* An apostrophe stands for a quote. */
    static const char *const seeds[] = {
        "{'deviceProperties':[{'id':0,'name':'G'}],'distributedInfo':{'rank':1},'host_name':'h',"
        "'traceEvents':[{'ph':'X','cat':'kernel','name':'k','ts':5,'dur':1,'args':{'device':0,"
        "'stream':7,'correlation':1}},{'ph':'X','cat':'cuda_runtime','ts':1,'dur':2,'args':{"
        "'correlation':1}},{'ph':'X','name':'ProfilerStep#1','ts':0,'dur':9}],"
        "'baseTimeNanoseconds':17}",
        "\xef\xbb\xbf[{'ph':'B','name':'a\\u00e9\\ud83d\\ude00','pid':'p','tid':1,'ts':-1.5e3},\n"
        "{'ph':'X','name':'b','pid':'p','tid':1,'ts':2,'dur':1,'bind_id':1,'flow_out':true,"
        "'flow_in':true},{'ph':'E','pid':'p','tid':1,'ts':'3','args':{'a':[1,{'b':NaN},null],}},",
        "{'ph':'s','id':1,'ts':1},{'ph':'t','id':1,'ts':2},{'ph':'f','id':1,'ts':3},{'ph':'X','ts':"
        "4},"
        "{'ph':'b','id2':{'local':'0x1'},'ts':1},{'ph':'e','id2':{'local':'0x1'},'ts':2,'args':1}],"
        "'displayTimeUnit':'ms'}",
        "[{'ph':'C','name':'c','id':2,'ts':1,'args':{'a':1,'b':'2.5'}},{'ph':'i','name':'say 'hi' "
        "c:\\d','ts':1},{'ph':'M','name':'thread_name','args':{'name':'t'}}]",
        "{'traceEvents':[{'ph':'X','cat':'profd.step','ts':1,'dur':1,'args':{'step':1,'open':true}}"
        ","
        "{'ph':'X','cat':'profd.missing','name':'missing: x','ts':1,'dur':1,'args':{'events':1}},"
        "{'ph':'i','cat':'profd.error','ts':1,'args':{'message':'m','args':'{}'}}],'profd':{}}",
    };
    for (size_t index = 0; index < COUNT_OF(seeds); index++) {
        AUTO_BUFFER seed = {0};
        for (const char *at = seeds[index]; *at; at++)
            buffer_append_byte(&seed, (char)(*at == '\'' ? '"' : *at));
        fuzz_add_seed(buffer_text(&seed));
    }
}

static void check_args(struct sql *sql, const struct event_list *list)
{
    for (const struct event *event = list->events; event < list->events + list->count; event++) {
        AUTO_BUFFER json = {0};
        event_append_args_object(&json, list, event);
        REQUIRE_OR_SAY(utf8_is_valid(buffer_text(&json)) &&
                           SQL_INT(sql, 0, "SELECT json_valid(?)", sql_text(buffer_text(&json))),
                       buffer_string(&json));
    }
}

static void check_chunks(struct sql *sql, const struct import_totals *totals)
{
    CLEANUP(chunk_codec_free) struct chunk_codec codec = {0};
    CLEANUP(event_list_free) struct event_list list = {0};
    SQL_ROWS rows = SQL_QUERY(sql, "SELECT kind, data, first_ts, last_ts, process_id IN"
                                   " (SELECT process_id FROM processes) FROM chunks");
    while (sql_next(sql, rows)) {
        enum event_kind kind = (enum event_kind)sqlite3_column_int(rows, 0);
        REQUIRE(chunk_decode(&codec, kind, sql_column_blob(rows, 1), &list) == 0);
        REQUIRE(sqlite3_column_int64(rows, 2) >= totals->start_ts && totals->start_ts >= 0);
        REQUIRE(sqlite3_column_int64(rows, 3) <= totals->end_ts && sqlite3_column_int(rows, 4));
        for (size_t index = 1; kind_traits(kind)->is_slice && index < list.count; index++)
            REQUIRE(list.events[index - 1].ts <= list.events[index].ts);
        check_args(sql, &list);
    }
}

void fuzz_one(struct text input)
{
    int file = memfd_create("trace", MFD_CLOEXEC);
    REQUIRE(file >= 0 && write(file, input.data, input.size) == (ssize_t)input.size);
    AUTO_BUFFER path = {0};
    buffer_printf(&path, "/proc/self/fd/%d", file);
    sqlite3 *db = NULL;
    REQUIRE(sqlite3_open(":memory:", &db) == SQLITE_OK);
    CLEANUP(sql_close) struct sql sql;
    sql_init(&sql, db);
    histogram_functions_register(&sql);
    const struct notices notices = {0};
    CLEANUP(import_free) struct import import;
    import_begin(&import, &sql, "/tmp", &notices);
    struct import_problems problems = {0};
    struct failure failure;
    int result = import_file(&import, buffer_string(&path), &problems, &failure);
    close(file);
    REQUIRE_OR_SAY(result == 0 || result == -EINVAL, failure.message);
    if (result < 0)
        return;
    struct import_totals totals = import_finish(&import, "fuzz");
    check_chunks(&sql, &totals);
    REQUIRE_OR_SAY(!sql.error, sql.failure.message);
}

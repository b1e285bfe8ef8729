#include "client/analysis/doctor/library_survey.h"

/* The columns of the query for processes. */
enum {
    PROCESS_ID,
    HOST,
    START_TS,
    END_TS,
    RANK,
    JOB,
    JOB_KEY,
    PARENT_KEY,
    SESSION,
};

static struct time_range life_of(sqlite3_stmt *process)
{
    return (struct time_range){integer_at(process, START_TS), integer_at(process, END_TS)};
}

/* ---- Names ---- */

int library_survey_name(struct library_survey *survey, struct text name)
{
    int index = string_table_intern(&survey->names, name);
    sql_check_memory(&survey->view->session.reader.sql, index >= 0);
    return MAX(index, 0);
}

/* The length of a name such as libgomp-a34b3233.so.1 up to the hash; 0 if it has none. */
static size_t size_before_hash(const char *name)
{
    for (const char *dash = strchr(name, '-'); dash; dash = strchr(dash + 1, '-')) {
        if (strspn(dash + 1, "0123456789abcdef") == 8 && dash[9] && strchr(".-", dash[9]))
            return (size_t)(dash - name);
    }
    return 0;
}

/* libfoo.so.1.2 and libfoo-1.3.so are both libfoo, but libpcre2-8 is not libpcre2-16. */
static size_t size_before_version(const char *name)
{
    const char *suffix = strstr(name, ".so");
    size_t size = suffix ? (size_t)(suffix - name) : strlen(name);
    const char *dash = memrchr(name, '-', size);
    bool has_version = dash && dash + 1 + strspn(dash + 1, "0123456789.") >= name + size &&
                       memchr(dash, '.', size - (size_t)(dash - name));
    return has_version ? (size_t)(dash - name) : size;
}

/* Many packages have a module such as _core, so its folder is part of its name. */
static void classify(struct library_survey *survey, struct library *library)
{
    const char *name = file_name_of(library->path);
    bool is_module =
        !starts_with(name, "lib") || strstr(name, ".cpython-") || strstr(name, ".abi3");
    size_t unhashed = size_before_hash(name);
    struct text family = {name, unhashed ? unhashed : size_before_version(name)};
    library->is_private = is_module || unhashed > 0;
    library->is_openmp = text_equal(family, text_of("libgomp")) ||
                         text_equal(family, text_of("libiomp5")) ||
                         text_equal(family, text_of("libomp")) || starts_with(name, "libomp-");
    const char *folder = is_module && name > library->path + 1
                             ? memrchr(library->path, '/', (size_t)(name - library->path - 1))
                             : NULL;
    library->family = library_survey_name(survey, folder ? text_of(folder + 1) : family);
}

/* The row has the path, the build id and the size. NULL if memory ran out. */
static struct library *library_of(struct library_survey *survey, sqlite3_stmt *row)
{
    AUTO_BUFFER key = {0};
    buffer_append(&key, string_at(row, 0), strlen(string_at(row, 0)) + 1);
    buffer_append_string(&key, string_at(row, 1));
    int index = string_table_find(&survey->keys, buffer_text(&key));
    if (index >= 0 && survey->libraries)
        return survey->libraries[index];
    size_t count = survey->keys.count;
    struct library *library = calloc(1, sizeof *library + key.size + 1);
    if (!library || key.failed ||
        !ARRAY_RESERVE(survey->libraries, survey->library_capacity, count + 1) ||
        string_table_intern(&survey->keys, buffer_text(&key)) < 0) {
        free(library);
        return NULL;
    }
    library->path = memcpy(library + 1, key.data, key.size);
    library->build_id = library->path + strlen(library->path) + 1;
    library->size = integer_at(row, 2);
    classify(survey, library);
    return survey->libraries[count] = library;
}

static bool builds_differ(const struct library *a, const struct library *b)
{
    return a->build_id[0] && b->build_id[0] ? strcmp(a->build_id, b->build_id) != 0
                                            : a->size != b->size;
}

void library_survey_note(struct library_survey *survey, struct library_problem problem)
{
    const struct library *library = problem.loaded->library;
    SQL_RUN(&survey->view->session.reader.sql,
            "INSERT INTO temp.library_problems VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, 1,"
            " ?9) ON CONFLICT DO UPDATE SET processes = processes + (latest_id <> ?9),"
            " latest_id = ?9",
            sql_string(problem.problem), sql_text(problem.cause), sql_string(library->path),
            sql_string(library->build_id), sql_string(problem.other_path),
            sql_string(problem.other_build_id), sql_string(problem.needed_by),
            sql_int(problem.loaded->ts), sql_int(survey->process_id),
            sql_int(problem.other_process_id));
}

/* ---- Within a process ---- */

/* OpenMP runtimes first, and the rest by family. */
static int compare_loaded(const void *first, const void *second)
{
    const struct loaded_library *a = first;
    const struct loaded_library *b = second;
    if (a->library->is_openmp != b->library->is_openmp)
        return a->library->is_openmp ? -1 : 1;
    int order = COMPARE(a->library->family, b->library->family);
    return order != 0 ? order : strcmp(a->library->path, b->library->path);
}

static void load_process(struct library_survey *survey)
{
    struct sql *sql = &survey->view->session.reader.sql;
    SQL_ROWS rows =
        SQL_QUERY(sql,
                  "SELECT path, build_id, size, address, ts FROM main.modules"
                  " WHERE process_id = ? AND ts < ? AND path GLOB '/*'",
                  sql_int(survey->process_id), sql_int(survey->view->session.reader.selection.to));
    survey->loaded_count = 0;
    while (sql_next(sql, rows)) {
        struct library *library = library_of(survey, rows);
        if (library &&
            ARRAY_RESERVE(survey->loaded, survey->loaded_capacity, survey->loaded_count + 1))
            survey->loaded[survey->loaded_count++] =
                (struct loaded_library){library, integer_at(rows, 3), integer_at(rows, 4)};
        else
            sql_check_memory(sql, false);
    }
    if (survey->loaded_count > 1)
        qsort(survey->loaded, survey->loaded_count, sizeof *survey->loaded, compare_loaded);
}

/* One that took the other's path or addresses came after that was unloaded. */
static bool are_rivals(const struct loaded_library *a, const struct loaded_library *b)
{
    bool overlap = (uint64_t)a->address - (uint64_t)b->address < (uint64_t)b->library->size ||
                   (uint64_t)b->address - (uint64_t)a->address < (uint64_t)a->library->size;
    return builds_differ(a->library, b->library) && !overlap &&
           strcmp(a->library->path, b->library->path) != 0;
}

static void find_rivals(struct library_survey *survey)
{
    struct loaded_library *earlier = survey->loaded;
    for (size_t index = 1; index < survey->loaded_count; index++) {
        struct loaded_library *later = &survey->loaded[index];
        const struct library *other = earlier->library;
        bool is_openmp = later->library->is_openmp;
        if (!is_openmp && other->family != later->library->family) {
            earlier = later;
            continue;
        }
        earlier->has_relative = later->has_relative = true;
        if (!is_openmp && other->is_private)
            earlier = later;
        else if ((is_openmp || !later->library->is_private) && are_rivals(earlier, later))
            library_survey_note(
                survey, (struct library_problem){
                            is_openmp ? "two_openmp_runtimes" : "two_versions",
                            is_openmp ? text_of("")
                                      : string_table_get(&survey->names, (size_t)other->family),
                            later, other->path, other->build_id});
    }
}

/* ---- Between ranks ---- */

/* The first rank that was seen with a family. */
struct reference {
    const struct library *library;
    int64_t process_id;
    int64_t rank;
    struct time_range life;
    int parent;
    int session;
};

/* A job's id may be missing or used again, and a library may be rebuilt between two runs. */
static bool are_of_one_run(const struct reference *a, const struct reference *b, bool has_job)
{
    return (a->life.from <= b->life.to && b->life.from <= a->life.to) ||
           (a->parent == b->parent && a->rank != b->rank) || (has_job && a->session != b->session);
}

static void compare_with_ranks(struct library_survey *survey, sqlite3_stmt *process)
{
    int job = library_survey_name(survey, sql_column_text(process, JOB_KEY));
    struct reference own = {NULL,
                            survey->process_id,
                            integer_at(process, RANK),
                            life_of(process),
                            library_survey_name(survey, sql_column_text(process, PARENT_KEY)),
                            library_survey_name(survey, sql_column_text(process, SESSION))};
    for (size_t index = 0; index < survey->loaded_count; index++) {
        const struct loaded_library *loaded = &survey->loaded[index];
        own.library = loaded->library;
        if (loaded->has_relative)
            continue;
        struct reference *first =
            hash_map_put(&survey->references, MAP_KEY(job, own.library->family));
        if (!sql_check_memory(&survey->view->session.reader.sql, first))
            return;
        if (!first->library || !are_of_one_run(first, &own, string_at(process, JOB)[0]))
            *first = own;
        else if (first->rank != own.rank && builds_differ(first->library, own.library))
            library_survey_note(survey, (struct library_problem){
                                            "ranks_differ", sql_column_text(process, JOB), loaded,
                                            first->library->path, first->library->build_id, NULL,
                                            first->process_id});
    }
}

/* ---- As a whole ---- */

static void survey_free(struct library_survey *survey)
{
    for (size_t index = 0; index < survey->keys.count; index++) {
        struct library *library = survey->libraries[index];
        for (size_t at = 0; at < library->bundled_count; at++) {
            free(library->bundled[at].path);
            library_file_free(&library->bundled[at].file);
        }
        free(library->bundled);
        library_file_free(&library->file);
        free(library);
    }
    free(survey->libraries);
    free(survey->loaded);
    string_table_free(&survey->keys);
    string_table_free(&survey->names);
    hash_map_free(&survey->references);
}

void library_survey_run(struct view *view)
{
    struct sql *sql = &view->session.reader.sql;
    sql_script(sql, "CREATE TEMP TABLE IF NOT EXISTS library_problems (problem, cause, path,"
                    " build_id, other_path, other_build_id, needed_by, ts, process_id,"
                    " other_process_id, processes, latest_id, UNIQUE (problem, cause, path,"
                    " build_id, other_path, other_build_id)); DELETE FROM temp.library_problems");
    CLEANUP(survey_free)
    struct library_survey survey = {view, .references = HASH_MAP_OF(struct reference)};
    /* A rank's helpers inherit its number, so only processes of one program are compared. */
    SQL_ROWS rows = SQL_QUERY(
        sql, "SELECT process_id, host, start_ts, ifnull(end_ts, 9223372036854775807), rank, job,"
             " json_array(job, attempt, replace(executable, rtrim(executable, replace(executable,"
             " '/', '')), '')), json_array(host, ppid), session FROM processes"
             " ORDER BY start_ts");
    while (sql_next(sql, rows)) {
        survey.process_id = integer_at(rows, PROCESS_ID);
        load_process(&survey);
        if (survey.loaded_count == 0)
            continue;
        find_rivals(&survey);
        if (string_at(rows, RANK)[0])
            compare_with_ranks(&survey, rows);
        library_survey_disk(&survey, string_at(rows, HOST), life_of(rows));
    }
}

#include "client/analysis/doctor/libraries/library_scan.h"

static struct time_range life_of(struct rows *process)
{
    return (struct time_range){row_int(process, "start_ts"), row_int(process, "end_ts")};
}

/* ---- Names ---- */

int library_scan_name(struct library_scan *scan, struct text name)
{
    int index = string_table_intern(&scan->names, name);
    sql_check_memory(scan->doctor->sql, index >= 0);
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
static void classify(struct library_scan *scan, struct library *library)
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
    library->family = library_scan_name(scan, folder ? text_of(folder + 1) : family);
}

/* The row has the path, the build id and the size. NULL if memory ran out. */
static struct library *library_of(struct library_scan *scan, struct rows *row)
{
    AUTO_BUFFER key = {0};
    buffer_append(&key, row_text(row, "path"), strlen(row_text(row, "path")) + 1);
    buffer_append_string(&key, row_text(row, "build_id"));
    int index = string_table_find(&scan->keys, buffer_text(&key));
    if (index >= 0 && scan->libraries)
        return scan->libraries[index];
    size_t count = scan->keys.count;
    struct library *library = calloc(1, sizeof *library + key.size + 1);
    if (!library || key.failed ||
        !ARRAY_RESERVE(scan->libraries, scan->library_capacity, count + 1) ||
        string_table_intern(&scan->keys, buffer_text(&key)) < 0) {
        free(library);
        return NULL;
    }
    library->path = memcpy(library + 1, key.data, key.size);
    library->build_id = library->path + strlen(library->path) + 1;
    library->size = row_int(row, "size");
    classify(scan, library);
    return scan->libraries[count] = library;
}

static bool builds_differ(const struct library *a, const struct library *b)
{
    return a->build_id[0] && b->build_id[0] ? strcmp(a->build_id, b->build_id) != 0
                                            : a->size != b->size;
}

void library_scan_note(struct library_scan *scan, struct library_problem problem)
{
    const struct library *library = problem.loaded->library;
    SQL_RUN(
        scan->doctor->sql,
        "INSERT INTO doctor_library_problems VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, 1,"
        " ?9) ON CONFLICT DO UPDATE SET processes = processes + (latest_id <> ?9),"
        " latest_id = ?9",
        sql_string(problem.problem), sql_text(problem.cause), sql_string(library->path),
        sql_string(library->build_id), sql_string(problem.other_path),
        sql_string(problem.other_build_id), sql_string(problem.needed_by),
        sql_int(problem.loaded->ts), sql_int(scan->process_id), sql_int(problem.other_process_id));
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

static void load_process(struct library_scan *scan)
{
    struct sql *sql = scan->doctor->sql;
    ROWS(rows, sql,
         "SELECT path, build_id, size, address, ts FROM main.modules"
         " WHERE process_id = ? AND ts < ? AND path GLOB '/*'",
         sql_int(scan->process_id), sql_int(scan->doctor->selection->to));
    scan->loaded_count = 0;
    while (rows_next(rows)) {
        struct library *library = library_of(scan, rows);
        if (library && ARRAY_RESERVE(scan->loaded, scan->loaded_capacity, scan->loaded_count + 1))
            scan->loaded[scan->loaded_count++] =
                (struct loaded_library){library, row_int(rows, "address"), row_int(rows, "ts")};
        else
            sql_check_memory(sql, false);
    }
    ARRAY_SORT(scan->loaded, scan->loaded_count, compare_loaded);
}

/* One that took the other's path or addresses came after that was unloaded. */
static bool are_in_conflict(const struct loaded_library *a, const struct loaded_library *b)
{
    bool overlap = (uint64_t)a->address - (uint64_t)b->address < (uint64_t)b->library->size ||
                   (uint64_t)b->address - (uint64_t)a->address < (uint64_t)a->library->size;
    return builds_differ(a->library, b->library) && !overlap &&
           strcmp(a->library->path, b->library->path) != 0;
}

static void find_conflicts(struct library_scan *scan)
{
    struct loaded_library *earlier = scan->loaded;
    for (size_t index = 1; index < scan->loaded_count; index++) {
        struct loaded_library *later = &scan->loaded[index];
        const struct library *other = earlier->library;
        bool is_openmp = later->library->is_openmp;
        if (!is_openmp && other->family != later->library->family) {
            earlier = later;
            continue;
        }
        earlier->has_relative = later->has_relative = true;
        if (!is_openmp && other->is_private)
            earlier = later;
        else if ((is_openmp || !later->library->is_private) && are_in_conflict(earlier, later))
            library_scan_note(
                scan,
                (struct library_problem){
                    is_openmp ? "two_openmp_runtimes" : "two_versions",
                    is_openmp ? text_of("") : string_table_get(&scan->names, (size_t)other->family),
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

static void compare_with_ranks(struct library_scan *scan, struct rows *process)
{
    int job = library_scan_name(scan, text_of(row_text(process, "program")));
    struct reference own = {NULL,
                            scan->process_id,
                            row_int(process, "rank"),
                            life_of(process),
                            library_scan_name(scan, text_of(row_text(process, "parent"))),
                            library_scan_name(scan, text_of(row_text(process, "session")))};
    for (size_t index = 0; index < scan->loaded_count; index++) {
        const struct loaded_library *loaded = &scan->loaded[index];
        own.library = loaded->library;
        if (loaded->has_relative)
            continue;
        struct reference *first =
            hash_map_put(&scan->references, MAP_KEY(job, own.library->family));
        if (!sql_check_memory(scan->doctor->sql, first))
            return;
        if (!first->library || !are_of_one_run(first, &own, row_has(process, "job")))
            *first = own;
        else if (first->rank != own.rank && builds_differ(first->library, own.library))
            library_scan_note(
                scan, (struct library_problem){"ranks_differ", text_of(row_text(process, "job")),
                                               loaded, first->library->path,
                                               first->library->build_id, NULL, first->process_id});
    }
}

/* ---- As a whole ---- */

static void library_scan_free(struct library_scan *scan)
{
    for (size_t index = 0; index < scan->keys.count; index++) {
        struct library *library = scan->libraries[index];
        for (size_t at = 0; at < library->bundled_count; at++) {
            free(library->bundled[at].path);
            library_file_free(&library->bundled[at].file);
        }
        free(library->bundled);
        library_file_free(&library->file);
        free(library);
    }
    free(scan->libraries);
    free(scan->loaded);
    string_table_free(&scan->keys);
    string_table_free(&scan->names);
    hash_map_free(&scan->references);
}

void library_scan_run(struct doctor *doctor)
{
    CLEANUP(library_scan_free)
    struct library_scan scan = {doctor, .references = HASH_MAP_OF(struct reference)};
    ROWS(rows, doctor->sql, "SELECT * FROM doctor_programs");
    while (rows_next(rows)) {
        scan.process_id = row_int(rows, "process_id");
        load_process(&scan);
        if (scan.loaded_count == 0)
            continue;
        find_conflicts(&scan);
        if (row_has(rows, "rank"))
            compare_with_ranks(&scan, rows);
        library_scan_disk(&scan, row_text(rows, "host"), life_of(rows));
    }
}

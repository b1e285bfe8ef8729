#include "client/formats/files/file_type.h"

#include "client/profctl/cli/messages.h"

#include <ctype.h>

#define GZIP ".gz"

/* What mktemp puts after its dot is longer. */
#define LONGEST_UNKNOWN_EXTENSION 8

/* In each list, a space follows every extension. */
static const struct {
    const char *extensions;
    const char *contents;
    const char *command;
} own_types[] = {
    [FILE_CHROME] = {".json .trace ", "Chrome JSON", "`profctl export -o trace.json`"},
    [FILE_PERFETTO] = {".pftrace .perfetto-trace .perfetto_trace .perfetto .pb .trace ",
                       "a Perfetto trace", "`profctl export -o trace.pftrace`"},
    [FILE_SQLITE] = {".db .sqlite .sqlite3 .db3 ", "an SQLite file", "`profctl export -o out.db`"},
    [FILE_HTML] = {".html .htm ", "an HTML page", "`profctl report -o report.html`"},
};

static const struct {
    const char *extensions;
    const char *advice;
} other_types[] = {
    {".csv .tsv .xls .xlsx ",
     "for CSV, use `profctl query --format csv \"SELECT * FROM spans\" > spans.csv`"},
    {".parquet .parq .pq .arrow .feather .orc .avro ",
     "for Parquet, use `python -m profd.parquet SESSION -o FOLDER`"},
    {".gz .gzip .zst .zstd .zip .xz .bz2 .lz4 .lzma .br .z .7z .rar .tar .tgz ",
     "profd compresses only with gzip, for a name such as trace.json.gz"},
    {".txt .text .log .md ", "for text, redirect `profctl stats` or `profctl doctor`"},
    {".jsonl .ndjson .xml .yaml .yml .toml .sql .pdf .svg .png .jpg .jpeg .gif .pkl .pickle .pt "
     ".pth .safetensors .npy .npz .h5 .hdf5 .duckdb .pstats .pprof .folded .speedscope .nsys-rep "
     ".ncu-rep .qdrep .nvvp .py .ipynb .js .sh ",
     NULL},
};

static bool lists(const char *extensions, struct text extension)
{
    for (const char *next = extensions; *next; next += strcspn(next, " ") + 1) {
        if (strcspn(next, " ") == extension.size &&
            strncasecmp(next, extension.data, extension.size) == 0)
            return true;
    }
    return false;
}

bool file_is_gzipped(const char *path)
{
    size_t size = strlen(path);
    return size >= strlen(GZIP) && strcasecmp(path + size - strlen(GZIP), GZIP) == 0;
}

/* With its dot, and from before any .gz. It is empty, at that place, if there is none. */
static struct text extension_of(const char *path)
{
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    const char *end = name + strlen(name) - (file_is_gzipped(name) ? strlen(GZIP) : 0);
    const char *dot = memrchr(name, '.', (size_t)(end - name));
    return dot ? (struct text){dot, (size_t)(end - dot)} : (struct text){end, 0};
}

/* Not so the end of lr0.001, or a hidden file's whole name. */
static bool looks_like_an_extension(const char *path, struct text extension)
{
    bool has_letter = false;
    for (size_t index = 1; index < extension.size; index++) {
        if (!isalnum((unsigned char)extension.data[index]))
            return false;
        has_letter |= isalpha((unsigned char)extension.data[index]) != 0;
    }
    return has_letter && extension.size <= 1 + LONGEST_UNKNOWN_EXTENSION && extension.data > path &&
           extension.data[-1] != '/';
}

enum file_type file_type_for_export(const char *path)
{
    for (enum file_type type = FILE_CHROME; type <= FILE_SQLITE; type++) {
        if (lists(own_types[type].extensions, extension_of(path)))
            return type;
    }
    return FILE_CHROME;
}

static int refuse(const char *path, enum file_type type, const char *advice)
{
    const char *right = own_types[type].extensions;
    size_t right_size = strcspn(right, " ");
    size_t stem_size = (size_t)(extension_of(path).data - path);
    /* As in trace.json.zst. */
    if (stem_size > right_size &&
        strncasecmp(path + stem_size - right_size, right, right_size) == 0)
        stem_size -= right_size;
    say("%s would hold %s, which its name does not say; use -o %.*s%.*s%s%s", path,
        own_types[type].contents, (int)stem_size, path, (int)right_size, right, advice ? "; " : "",
        advice ? advice : "");
    return EXIT_USAGE;
}

int file_type_check(const char *path, enum file_type type, bool was_chosen)
{
    if (type == FILE_SQLITE && file_is_gzipped(path))
        return SAY_USAGE("SQLite cannot read a compressed file; name one such as out.db");
    struct text extension = extension_of(path);
    if (lists(own_types[type].extensions, extension))
        return 0;
    for (size_t index = 0; index < COUNT_OF(own_types); index++) {
        if (!lists(own_types[index].extensions, extension))
            continue;
        AUTO_BUFFER advice = {0};
        buffer_printf(&advice, "for %s, use %s", own_types[index].contents,
                      own_types[index].command);
        return refuse(path, type, buffer_string(&advice));
    }
    for (size_t index = 0; index < COUNT_OF(other_types); index++) {
        if (lists(other_types[index].extensions, extension))
            return refuse(path, type, other_types[index].advice);
    }
    return was_chosen || !looks_like_an_extension(path, extension) ? 0 : refuse(path, type, NULL);
}

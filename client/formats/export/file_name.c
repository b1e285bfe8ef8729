/* What a file's name says that it holds, so that no command writes something else there. */
#include "client/formats/export/export.h"

#include <ctype.h>

/* What mktemp puts after its dot is longer. */
#define LONGEST_UNKNOWN_EXTENSION 8

const struct file_type html_file = {".html .htm ", "an HTML page", "profctl report -o report.html"};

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
     ".pth .safetensors .npy .npz .h5 .hdf5 .duckdb .pstats .speedscope .nsys-rep "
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

/* With its dot, and from before any .gz. It is empty, at that place, if there is none. */
static struct text extension_of(const char *path)
{
    const char *name = basename(path);
    const char *end = name + strlen(name) - (file_is_gzipped(name) ? strlen(GZIP_ENDING) : 0);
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

const struct export_format *export_format_for(const char *path)
{
    for (size_t index = 0; export_formats[index]; index++) {
        if (lists(export_formats[index]->file.extensions, extension_of(path)))
            return export_formats[index];
    }
    return NULL;
}

const struct export_format *export_format_nearest(const char *path)
{
    struct text extension = extension_of(path);
    if (!looks_like_an_extension(path, extension))
        return &chrome_format;
    if (lists(".svg .flame .stacks ", extension))
        return &folded_format;
    return lists(".prof .profile .pstats .cprof ", extension) ? &pprof_format : &chrome_format;
}

static int refuse(const char *path, const struct file_type *type, const char *advice,
                  struct notices *notices)
{
    const char *right = type->extensions;
    size_t right_size = strcspn(right, " ");
    size_t stem_size = (size_t)(extension_of(path).data - path);
    /* As in trace.json.zst. */
    if (stem_size > right_size &&
        strncasecmp(path + stem_size - right_size, right, right_size) == 0)
        stem_size -= right_size;
    return FAIL_WITH_NOTICE(notices, -EINVAL,
                            "%s would hold %s, which its name does not say; use -o %.*s%.*s%s%s",
                            path, type->contents, (int)stem_size, path, (int)right_size, right,
                            advice ? "; " : "", advice ? advice : "");
}

int file_name_check(const char *path, const struct file_type *type, bool was_chosen,
                    struct notices *notices)
{
    if (type->is_database && file_is_gzipped(path))
        return FAIL_WITH_NOTICE(notices, -EINVAL,
                                "SQLite cannot read a compressed file; name one such as out.db");
    struct text extension = extension_of(path);
    if (lists(type->extensions, extension))
        return 0;
    const struct export_format *format = export_format_for(path);
    if (format || lists(html_file.extensions, extension)) {
        const struct file_type *named = format ? &format->file : &html_file;
        AUTO_BUFFER advice = {0};
        buffer_printf(&advice, "for %s, use `%s`", named->contents, named->example);
        return refuse(path, type, buffer_string(&advice), notices);
    }
    for (size_t index = 0; index < COUNT_OF(other_types); index++) {
        if (lists(other_types[index].extensions, extension))
            return refuse(path, type, other_types[index].advice, notices);
    }
    return was_chosen || !looks_like_an_extension(path, extension)
               ? 0
               : refuse(path, type, NULL, notices);
}

/* The whole name of a hidden file is no extension. */
void file_name_append_numbered(struct buffer *numbered, const char *path, size_t number)
{
    struct text extension = extension_of(path);
    bool is_hidden = extension.data == path || extension.data[-1] == '/';
    const char *ending = extension.data + (is_hidden ? extension.size : 0);
    buffer_printf(numbered, "%.*s-%04zu%s", (int)(ending - path), path, number, ending);
}

#include "client/analysis/doctor/libraries/library_file.h"

#include "common/clock.h"

#include <elfutils/libdwelf.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <gelf.h>
#include <sys/stat.h>
#include <unistd.h>

/* What lies there is bundled with nothing, and environments override it on purpose. */
static bool is_system_folder(const char *folder)
{
    static const char *const patterns[] = {"/lib", "/lib64", "/lib/*-linux-*", "/bin"};
    AUTO_FREE char *real = realpath(folder, NULL);
    const char *rest = real && starts_with(real, "/usr/") ? real + strlen("/usr") : real;
    for (size_t index = 0; rest && index < COUNT_OF(patterns); index++) {
        if (fnmatch(patterns[index], rest, FNM_PATHNAME) == 0)
            return true;
    }
    return false;
}

/* A relative folder depends on where the job ran, and so is left out. */
static void add_folder(struct library_file *file, const char *entry, const char *path)
{
    AUTO_BUFFER folder = {0};
    const char *origin = starts_with(entry, "${ORIGIN}") ? "${ORIGIN}" : "$ORIGIN";
    if (starts_with(entry, origin)) {
        buffer_append(&folder, path, (size_t)(strrchr(path, '/') - path));
        entry += strlen(origin);
    }
    buffer_append_string(&folder, entry);
    if (buffer_string(&folder)[0] == '/' && !is_system_folder(folder.data))
        buffer_append(&file->folders, folder.data, folder.size + 1);
}

static void add_entry(struct library_file *file, int64_t tag, const char *text, const char *path)
{
    if (tag == DT_NEEDED) {
        buffer_append(&file->needs, text, strlen(text) + 1);
    } else if (tag == DT_SONAME) {
        buffer_append_string(&file->soname, text);
    } else {
        AUTO_FREE char *copy = strdup(text);
        char *rest = copy;
        for (const char *entry; (entry = strsep(&rest, ":"));)
            add_folder(file, entry, path);
    }
}

static void read_dynamic_section(struct library_file *file, Elf *elf, const char *path)
{
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        GElf_Shdr header;
        if (!gelf_getshdr(section, &header) || header.sh_type != SHT_DYNAMIC)
            continue;
        Elf_Data *data = elf_getdata(section, NULL);
        GElf_Dyn entry;
        for (int index = 0; gelf_getdyn(data, index, &entry) && entry.d_tag != DT_NULL; index++) {
            bool is_wanted = entry.d_tag == DT_NEEDED || entry.d_tag == DT_SONAME ||
                             entry.d_tag == DT_RUNPATH || entry.d_tag == DT_RPATH;
            const char *text = is_wanted ? elf_strptr(elf, header.sh_link, entry.d_un.d_val) : NULL;
            if (text)
                add_entry(file, entry.d_tag, text, path);
        }
    }
}

static void read_elf(struct library_file *file, Elf *elf, const char *path)
{
    GElf_Ehdr header;
    if (!gelf_getehdr(elf, &header))
        return;
    file->is_read = true;
    file->machine = header.e_machine;
    const void *bytes = NULL;
    ssize_t size = dwelf_elf_gnu_build_id(elf, &bytes);
    for (ssize_t index = 0; index < size; index++)
        buffer_printf(&file->build_id, "%02x", ((const unsigned char *)bytes)[index]);
    read_dynamic_section(file, elf, path);
    add_folder(file, "$ORIGIN", path);
}

/* The path is the job's word, and opening a pipe or a device could block or do harm. */
void library_file_read(struct library_file *file, const char *path)
{
    struct stat status;
    if (path[0] != '/' || stat(path, &status) < 0 || !S_ISREG(status.st_mode))
        return;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (descriptor < 0)
        return;
    file->size = status.st_size;
    file->written_at = status.st_mtim.tv_sec * SECOND + status.st_mtim.tv_nsec;
    file->placed_at = status.st_ctim.tv_sec * SECOND + status.st_ctim.tv_nsec;
    elf_version(EV_CURRENT);
    Elf *elf = elf_begin(descriptor, ELF_C_READ, NULL);
    read_elf(file, elf, path);
    elf_end(elf);
    close(descriptor);
}

void library_file_free(struct library_file *file)
{
    buffer_free(&file->build_id);
    buffer_free(&file->soname);
    buffer_free(&file->needs);
    buffer_free(&file->folders);
}

bool library_files_differ(const struct library_file *a, const struct library_file *b)
{
    if (a->build_id.size == 0 || b->build_id.size == 0)
        return a->size != b->size;
    return !text_equal(buffer_text(&a->build_id), buffer_text(&b->build_id));
}

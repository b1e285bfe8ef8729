#include "schema/native/native_dump.h"

#include "proto/wire/native_text.h"

enum {
    FILE_MASK = 0x7fff
};

static uint64_t parse_value(const struct native_dump *dump, char **text)
{
    uint64_t number = strtoull(*text, text, 16);
    if (**text != '+')
        return (dump->stack_pointer + number) & CODE_OFFSET_MASK;
    return CODE_WORD(MIN(number, FILE_MASK), strtoull(*text + 1, text, 16) & CODE_OFFSET_MASK);
}

static void parse_thread(struct native_dump *dump, char *text)
{
    const char *machine = strsep(&text, " ");
    if (!text || dump->machine)
        return;
    dump->machine = machine;
    dump->stack_pointer = strtoull(text, &text, 16) & CODE_OFFSET_MASK;
    dump->instruction = parse_value(dump, &text);
}

static bool parse_words(struct native_dump *dump, char *text)
{
    dump->word_count = 0;
    for (uint64_t address = dump->stack_pointer; *text == ' '; address += sizeof address) {
        address += (strtoull(text, &text, 16) & UINT32_MAX) * sizeof address;
        if (*text++ != ':')
            break;
        struct stack_word word = {address, parse_value(dump, &text)};
        if (!ARRAY_PUSH(dump->words, dump->word_capacity, dump->word_count, word))
            return false;
    }
    return true;
}

static bool parse_file(struct native_dump *dump, char *text)
{
    struct dumped_file file = {.identity = strsep(&text, " ")};
    file.path = text ? text : "";
    return ARRAY_PUSH(dump->files, dump->file_capacity, dump->file_count, file);
}

bool native_dump_parse(struct native_dump *dump, struct text text)
{
    *dump =
        (struct native_dump){.text = strndup(text.size ? text.data : "", text.size), .entries = ""};
    bool has_memory = dump->text;
    for (char *rest = dump->text, *line = NULL; has_memory && (line = strsep(&rest, "\n"));) {
        if (starts_with(line, NATIVE_THREAD))
            parse_thread(dump, line + strlen(NATIVE_THREAD));
        else if (starts_with(line, NATIVE_ENTRIES))
            dump->entries = line + strlen(NATIVE_ENTRIES);
        else if (starts_with(line, NATIVE_WORDS))
            has_memory = parse_words(dump, line + strlen(NATIVE_WORDS));
        else if (starts_with(line, NATIVE_FILE))
            has_memory = parse_file(dump, line + strlen(NATIVE_FILE));
    }
    return has_memory;
}

void native_dump_free(struct native_dump *dump)
{
    free(dump->text);
    free(dump->words);
    free(dump->files);
    *dump = (struct native_dump){0};
}

size_t native_dump_find(const struct native_dump *dump, uint64_t address)
{
    size_t low = 0;
    for (size_t high = dump->word_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (dump->words[middle].address < address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

uint64_t native_dump_word(const struct native_dump *dump, uint64_t address)
{
    size_t index = native_dump_find(dump, address);
    bool is_kept = index < dump->word_count && dump->words[index].address == address;
    return is_kept ? dump->words[index].value : 0;
}

const struct dumped_file *native_dump_file(const struct native_dump *dump, uint64_t word)
{
    size_t number = word >> 48 & FILE_MASK;
    return word >> 63 && number < dump->file_count ? &dump->files[number] : NULL;
}

#include "common/secret_names.h"

enum {
    LONGEST_NAME = 128
};

/* These also count at the end of a word, as in PGPASSWORD. */
static const char secret_words[] = "password passwd passphrase secret credential authorization ";
static const char doubtful_words[] = "token key pass pwd pw auth cookie jwt creds pat bearer ";

/* Before a doubtful word, these settle the doubt. */
static const char secret_kinds[] = "api access auth secret private bearer refresh session account "
                                   "license client hf hub wandb github sas security db ";
static const char innocent_kinds[] =
    "pad padding eos bos unk sep cls mask eod eot eoi boi start end stop special blank image img "
    "video audio vision placeholder modifier initializer think prefix suffix middle max min num n "
    "per next first last new add append prepend sort label text input output target source content "
    "prompt response answer question message messages metric monitor data dataset json column col "
    "feature group cache state model partition primary public query dispatch rng prng forward "
    "backward single second two multi one tik ";

/* At the end of a name, these say that its value is about the secret, and is not the secret. */
static const char about_words[] = "file path dir env var name id stdin len length size type url "
                                  "ttl dim count limit mode error exception warning ";

static bool is_upper(char letter)
{
    return letter >= 'A' && letter <= 'Z';
}

static bool is_letter(char letter)
{
    return is_upper(letter) || (letter >= 'a' && letter <= 'z');
}

/* Not strncasecmp, which follows the job's locale. */
static bool ends_in(struct text word, const char *ending, size_t size)
{
    for (size_t index = 0; size <= word.size && index < size; index++) {
        char letter = word.data[word.size - size + index];
        if ((is_upper(letter) ? letter - 'A' + 'a' : letter) != ending[index])
            return false;
    }
    return size <= word.size;
}

/* The size of the list's word that is all of `word`, or else its end; 0 for none. */
static size_t match(struct text word, const char *list, bool must_be_whole)
{
    for (size_t size; *list; list += size + 1) {
        size = (size_t)(strchr(list, ' ') - list);
        if ((size == word.size || !must_be_whole) && ends_in(word, list, size))
            return size;
    }
    return 0;
}

bool is_one_of(struct text word, const char *list)
{
    return match(word, list, true) > 0;
}

/* Takes letters off the front, up to a separator, a digit or the hump of camelCase. */
static struct text take_word(struct text *rest)
{
    const char *end = rest->data + rest->size;
    const char *start = rest->data;
    while (start < end && !is_letter(*start))
        start++;
    const char *at = start;
    while (at < end && is_letter(*at) && (at == start || !is_upper(*at) || is_upper(at[-1])))
        at++;
    *rest = (struct text){at, (size_t)(end - at)};
    return (struct text){start, (size_t)(at - start)};
}

static enum secrecy secrecy_of_word(struct text before, struct text word)
{
    bool is_plural = ends_in(word, "s", 1) && !is_one_of(word, doubtful_words);
    word.size -= is_plural;
    if (match(word, secret_words, false) > 0)
        return NAME_IS_SECRET;
    size_t size = match(word, doubtful_words, false);
    if (size == 0)
        return NAME_IS_INNOCENT;
    bool is_joined = size < word.size;
    struct text kind = is_joined ? (struct text){word.data, word.size - size} : before;
    if (is_one_of(kind, secret_kinds))
        return NAME_IS_SECRET;
    /* Many a word ends like the others, as monkey and bypass do. */
    if (is_plural || is_one_of(kind, innocent_kinds) || (is_joined && !ends_in(word, "token", 5)))
        return NAME_IS_INNOCENT;
    return NAME_MAY_BE_SECRET;
}

enum secrecy secrecy_of_name(struct text name)
{
    if (name.size > LONGEST_NAME || text_equal(name, text_of("PWD")))
        return NAME_IS_INNOCENT;
    struct text before = text_of("");
    enum secrecy secrecy = NAME_IS_INNOCENT;
    for (struct text word; (word = take_word(&name)).size > 0; before = word) {
        if (before.size == 0 && is_one_of(word, "no "))
            return NAME_IS_INNOCENT;
        /* A doubtful word counts only as the last: --key-dim and --token-budget are innocent. */
        if (secrecy != NAME_IS_SECRET && !is_one_of(word, "value "))
            secrecy = secrecy_of_word(before, word);
    }
    return is_one_of(before, about_words) ? NAME_IS_INNOCENT : secrecy;
}

#include "client/analysis/doctor/rule.h"

#include <ctype.h>

/* In lower case, with a space on either side, so that it can be looked for in a list. */
struct word {
    char text[32];
};

/* Words end at whatever is no letter, and before a capital that follows a small letter. */
static bool take_word(struct text name, size_t *at, struct word *word)
{
    const unsigned char *letters = (const unsigned char *)name.data;
    while (*at < name.size && !isalpha(letters[*at]))
        ++*at;
    *word = (struct word){" "};
    size_t size = 1;
    for (; *at < name.size && isalpha(letters[*at]); ++*at) {
        if (size > 1 && isupper(letters[*at]) && islower(letters[*at - 1]))
            break;
        if (size + 2 < sizeof word->text)
            word->text[size++] = (char)tolower(letters[*at]);
    }
    word->text[size] = ' ';
    return size > 1;
}

static size_t count_words(struct text name, const char *list)
{
    size_t count = 0;
    struct word word;
    for (size_t at = 0; take_word(name, &at, &word);)
        count += !list || strstr(list, word.text);
    return count;
}

#define INPUT " data input inputs loader dataloader dataload dataloading dataset "
#define BATCH " batch batches minibatch sample samples "
#define GETTING " load loading wait waiting next get fetch fetching read reading "
#define FILLING " for on the a of from train training time iter "

/* `batch` alone is as likely to be all the work on one. */
bool name_is_input(struct text name, struct text category)
{
    if (starts_with(name.data, "enumerate(DataLoader)") ||
        starts_with(name.data, "enumerate(DataPipe)"))
        return true;
    size_t category_words = count_words(category, NULL);
    if (category_words > 0 && count_words(category, INPUT) == category_words)
        return true;
    if (count_words(name, INPUT BATCH GETTING FILLING) != count_words(name, NULL))
        return false;
    return count_words(name, INPUT) > 0 ||
           (count_words(name, BATCH) > 0 && count_words(name, GETTING) > 0);
}

bool name_is_idle(struct text name)
{
    return count_words(name,
                       " wait waiting await idle sleep sleeping poll select epoll accept listen"
                       " park queue dequeue pop get put take next recv receive ") > 0;
}

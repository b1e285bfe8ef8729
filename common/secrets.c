#include "common/secrets.h"

#include "common/secret_names.h"

#define SPACES " \t\r\n"
#define QUOTES "\"'"

enum {
    LONGEST_USER_AND_PASSWORD = 1024, /* these two keep the search linear */
    LONGEST_QUOTE = 8,
    SHORTEST_TOKEN = 16,
    LONGEST_WORD = 10,
};

/* Offsets in the text. */
struct range {
    size_t from;
    size_t to;
};

static const struct range nothing;

/* NUL outside the text, so that its two ends look like those of an argument. */
static char at(const struct secret_search *search, size_t position)
{
    if (position >= search->text.size)
        return '\0';
    return search->text.data[position];
}

static bool is_in(char letter, const char *letters)
{
    return letter && strchr(letters, letter);
}

static bool is_alphanumeric(char letter)
{
    return (letter >= '0' && letter <= '9') || (letter >= 'A' && letter <= 'Z') ||
           (letter >= 'a' && letter <= 'z');
}

static bool is_of_name(char letter)
{
    return is_alphanumeric(letter) || letter == '_' || letter == '-' || letter == '.';
}

static struct text text_in(const struct secret_search *search, struct range range)
{
    return (struct text){search->text.data + range.from, range.to - range.from};
}

static bool has(const struct secret_search *search, size_t position, const char *wanted)
{
    for (; *wanted; wanted++) {
        if (at(search, position++) != *wanted)
            return false;
    }
    return true;
}

static size_t skip(const struct secret_search *search, size_t position, const char *letters)
{
    while (is_in(at(search, position), letters))
        position++;
    return position;
}

/* It stops at the argument's end too. */
static struct range until(const struct secret_search *search, size_t from, const char *stops)
{
    size_t to = from;
    while (at(search, to) && !is_in(at(search, to), stops))
        to++;
    return (struct range){from, to};
}

/* ---- By shape ---- */

static struct range find_known_token(const struct secret_search *search, size_t from)
{
    static const struct {
        char prefix[28];
        char punctuation[4];
    } shapes[] = {
        {"hf_", ""},
        {"ghp_", ""},
        {"gho_", ""},
        {"ghu_", ""},
        {"ghs_", ""},
        {"ghr_", ""},
        {"AKIA", ""},
        {"ASIA", ""},
        {"github_pat_", "_"},
        {"glpat-", "-_."},
        {"sk-", "-_"},
        {"sk_live_", ""},
        {"xoxb-", "-"},
        {"xoxp-", "-"},
        {"xapp-", "-"},
        {"AIza", "-_"},
        {"ya29.", "-_."},
        {"nvapi-", "-_"},
        {"pypi-", "-_"},
        {"npm_", ""},
        {"wandb_v1_", "_"},
        {"gsk_", ""},
        {"xai-", ""},
        {"dapi", ""},
        {"eyJ", "-_."},
        {"hooks.slack.com/services/", "/"},
        {"discord.com/api/webhooks/", "/-_"},
    };
    for (size_t index = 0; index < COUNT_OF(shapes); index++) {
        if (!has(search, from, shapes[index].prefix))
            continue;
        size_t to = from + strlen(shapes[index].prefix);
        size_t least_end = to + SHORTEST_TOKEN;
        size_t longest_run = 0;
        for (size_t run = 0;
             is_alphanumeric(at(search, to)) || is_in(at(search, to), shapes[index].punctuation);
             to++) {
            run = is_alphanumeric(at(search, to)) ? run + 1 : 0;
            longest_run = MAX(longest_run, run);
            /* Words with punctuation between them, as in sk-learn-baseline-run, are no token. */
            if (longest_run < LONGEST_WORD && to > least_end + 2 * SHORTEST_TOKEN)
                break;
        }
        if (to >= least_end && longest_run >= LONGEST_WORD)
            return (struct range){from, to};
    }
    return nothing;
}

static struct range find_private_key(const struct secret_search *search, size_t from)
{
    static const char opening[] = "PRIVATE KEY-----";
    return has(search, from, opening) ? until(search, from + strlen(opening), QUOTES) : nothing;
}

/* ---- Before an @ ---- */

/* `from` is after the ://. A password may hold a / or an @ that should have been escaped. */
static struct range find_in_url(const struct secret_search *search, size_t from)
{
    size_t colon = 0;
    size_t sign = 0;
    bool is_in_path = false;
    for (size_t next = from; next < from + LONGEST_USER_AND_PASSWORD; next++) {
        char letter = at(search, next);
        bool ends_host = is_in(letter, "/?#,\"");
        bool is_after_port =
            ends_host && colon && !is_in_path && skip(search, colon + 1, "0123456789") == next;
        if (!letter || is_in(letter, SPACES) || (ends_host && (sign || !colon || is_after_port)) ||
            (letter == '[' && next == from))
            break;
        is_in_path |= ends_host;
        colon = letter == ':' && !colon && !sign ? next : colon;
        sign = letter == '@' ? next : sign;
    }
    if (!sign)
        return nothing;
    /* Some services take a token in the user's place. */
    bool has_long_user = (colon ? colon : sign) - from >= SHORTEST_TOKEN;
    if (has_long_user)
        return (struct range){from, sign};
    return colon ? (struct range){colon + 1, sign} : nothing;
}

/* As in user:password@host, without a scheme. An image's tag and digest look the same. */
static struct range find_after_user(const struct secret_search *search, size_t from)
{
    struct range password = until(search, from, SPACES QUOTES "@/:,=");
    bool is_login = at(search, password.to) == '@' && !has(search, password.to, "@sha256:");
    return is_login ? password : nothing;
}

/* ---- By name ---- */

/* With the backslashes that a quote gains inside other quotes. 0 if there is none. */
static size_t quote_size(const struct secret_search *search, size_t position)
{
    size_t size = 0;
    while (size < LONGEST_QUOTE && at(search, position + size) == '\\')
        size++;
    return is_in(at(search, position + size), QUOTES) ? size + 1 : 0;
}

/* A quote with other backslashes than the opening one is part of the value. */
static struct range until_quote(const struct secret_search *search, size_t from, size_t opening)
{
    size_t size = quote_size(search, opening);
    size_t to = from;
    for (size_t found; at(search, to); to += MAX(found, 1)) {
        found = quote_size(search, to);
        if (found == size && at(search, to + size - 1) == at(search, opening + size - 1))
            break;
    }
    return (struct range){from, to};
}

static struct range value_at(const struct secret_search *search, size_t from, const char *stops)
{
    size_t size = quote_size(search, from);
    if (size > 0)
        return until_quote(search, from + size, from);
    struct range value = until(search, from, stops);
    while (value.to > from && at(search, value.to - 1) == '\\' && quote_size(search, value.to))
        value.to--;
    return value;
}

#define ENDS_OF_WORD SPACES QUOTES "&;|"

static bool starts_argument(const struct secret_search *search, struct range name)
{
    return search->is_of_arguments && at(search, name.from - 1) == '\0';
}

/* The argument after -c, -lc and the like holds many words. */
static bool starts_script(const struct secret_search *search, struct range name)
{
    size_t end = name.from - 1;
    return name.from >= 3 && at(search, end - 1) == 'c' &&
           (at(search, end - 2) == '-' || at(search, end - 3) == '-' || at(search, end - 4) == '-');
}

static struct range value_after_equals(const struct secret_search *search, struct range name,
                                       size_t from)
{
    if (starts_argument(search, name) && !starts_script(search, name))
        return until(search, from, "");
    if (is_in(at(search, name.from - 1), QUOTES) && at(search, name.from) == '-')
        return until_quote(search, from, name.from - 1);
    return value_at(search, from, ENDS_OF_WORD);
}

/* `from` is after the colon of a header, or of a field of JSON or YAML. */
static struct range value_after_colon(const struct secret_search *search, struct range name,
                                      size_t from)
{
    from = skip(search, from, " ");
    if (is_one_of(text_in(search, name), "authorization proxy-authorization cookie set-cookie "))
        return value_at(search, from, QUOTES "\r\n");
    if (at(search, from) == '[')
        return until(search, from + 1, "]");
    return at(search, from) == '{' ? nothing : value_at(search, from, ENDS_OF_WORD ",}");
}

/* The next argument, the next word, or the next item of a list such as ['--token', 'x']. */
static struct range next_word(const struct secret_search *search, struct range name)
{
    if (search->is_of_arguments && at(search, name.to) == '\0')
        return until(search, MIN(name.to + 1, search->text.size), "");
    size_t closed = name.to + quote_size(search, name.to);
    size_t from = skip(search, closed + (closed > name.to && at(search, closed) == ','), " \t");
    if (has(search, from, "\\\n"))
        from = skip(search, from + 2, " \t");
    return from > closed ? value_at(search, from, ENDS_OF_WORD) : nothing;
}

static struct range value_of_option(const struct secret_search *search, struct range name)
{
    struct range value = next_word(search, name);
    bool is_option = has(search, value.from, "--") ||
                     (at(search, value.from) == '-' && value.to - value.from <= 2);
    return is_option ? nothing : value;
}

/* As in curl -u name:password. */
static struct range password_of_user(const struct secret_search *search, struct range value)
{
    const char *colon = memchr(search->text.data + value.from, ':', value.to - value.from);
    if (!colon || colon + 1 == search->text.data + value.to || colon[1] == '/')
        return nothing;
    return (struct range){(size_t)(colon + 1 - search->text.data), value.to};
}

static struct range find_assigned(const struct secret_search *search, struct range name,
                                  size_t sign)
{
    struct text text = text_in(search, name);
    bool is_in_query = is_in(at(search, name.from - 1), "?&;");
    bool is_signature =
        is_one_of(text, "sig signature x-amz-signature x-goog-signature hmac code ");
    if (is_in_query && is_signature)
        return value_at(search, sign + 1, ENDS_OF_WORD);
    if (is_one_of(text, "--user --proxy-user "))
        return password_of_user(search, value_at(search, sign + 1, ENDS_OF_WORD));
    if (secrecy_of_name(text) == NAME_IS_INNOCENT || at(search, sign + 1) == '=')
        return nothing;
    return value_after_equals(search, name,
                              sign > name.to ? skip(search, sign + 1, " ") : sign + 1);
}

static size_t count_of(const struct secret_search *search, struct range range, char least,
                       char most)
{
    size_t count = 0;
    for (size_t position = range.from; position < range.to; position++)
        count += at(search, position) >= least && at(search, position) <= most;
    return count;
}

static size_t count_letters(const struct secret_search *search, struct range range)
{
    return count_of(search, range, 'a', 'z') + count_of(search, range, 'A', 'Z');
}

/* As in "botocore.errorfactory.NoSuchKey: The specified key does not exist". */
static bool is_type_before_sentence(const struct secret_search *search, struct range name)
{
    const char *dot = memrchr(search->text.data + name.from, '.', name.to - name.from);
    struct range type = {dot ? (size_t)(dot + 1 - search->text.data) : name.from, name.to};
    struct range word = until(search, name.to + strlen(": "), SPACES);
    return has(search, name.to, ": ") && count_of(search, type, 'A', 'Z') > 1 &&
           count_of(search, type, 'a', 'z') > 0 &&
           count_letters(search, type) == type.to - type.from &&
           count_letters(search, word) == word.to - word.from &&
           word.to - word.from < SHORTEST_TOKEN && at(search, word.to) == ' ';
}

static bool looks_like_token(const struct secret_search *search, struct range value)
{
    size_t digits = count_of(search, value, '0', '9');
    return digits > 0 && digits + count_letters(search, value) >= SHORTEST_TOKEN;
}

static struct range find_in_field(const struct secret_search *search, struct range name,
                                  size_t colon)
{
    if (has(search, colon, "://"))
        return find_in_url(search, colon + strlen("://"));
    if (at(search, colon + 1) == ':' || at(search, name.from - 1) == '/' ||
        is_type_before_sentence(search, name))
        return nothing;
    /* In "unexpected token: x", the word is no field's name. */
    bool is_field = colon > name.to || at(search, name.from - 1) == '\0' ||
                    is_in(at(search, name.from - 1), QUOTES "{,") ||
                    is_in(at(search, name.from - 2), "{,");
    enum secrecy secrecy = secrecy_of_name(text_in(search, name));
    if (secrecy != NAME_IS_INNOCENT) {
        struct range value = value_after_colon(search, name, colon + 1);
        if (is_field || secrecy == NAME_IS_SECRET || looks_like_token(search, value))
            return value;
    }
    return find_after_user(search, colon + 1);
}

static struct range find_after_word(const struct secret_search *search, struct range name)
{
    struct text text = text_in(search, name);
    if (is_one_of(text, "-u --user --proxy-user "))
        return password_of_user(search, value_of_option(search, name));
    if (is_one_of(text, "bearer login ")) {
        struct range value = value_of_option(search, name);
        bool is_token = value.to - value.from >= SHORTEST_TOKEN &&
                        (!is_one_of(text, "login ") ||
                         !memchr(search->text.data + value.from, '.', value.to - value.from));
        return is_token ? value : nothing;
    }
    /* Some programs take settings in pairs, as in WANDB.API_KEY x. */
    bool is_option = text.data[0] == '-';
    if (!is_option && !(starts_argument(search, name) && at(search, name.to) == '\0'))
        return nothing;
    return secrecy_of_name(text) >= (is_option ? NAME_MAY_BE_SECRET : NAME_IS_SECRET)
               ? value_of_option(search, name)
               : nothing;
}

static struct range find_named(const struct secret_search *search, size_t from)
{
    struct range name = {from, from};
    while (is_of_name(at(search, name.to)))
        name.to++;
    size_t closed = name.to + quote_size(search, name.to);
    size_t sign = skip(search, closed + (closed > name.to && at(search, closed) == ']'), " ");
    struct range value = at(search, sign) == '='   ? find_assigned(search, name, sign)
                         : at(search, sign) == ':' ? find_in_field(search, name, sign)
                                                   : find_after_word(search, name);
    return is_one_of(text_in(search, value), "true false none null ") ? nothing : value;
}

/* As in --api-keys a b. */
static bool takes_list(const struct secret_search *search, size_t from, struct range value)
{
    size_t end = value.from - 1;
    return search->is_of_arguments && at(search, from) == '-' && at(search, end) == '\0' &&
           (has(search, end - strlen("keys"), "keys") ||
            has(search, end - strlen("tokens"), "tokens") ||
            has(search, end - strlen("passwords"), "passwords"));
}

struct text secrets_next(struct secret_search *search)
{
    struct range item = search->is_in_list ? until(search, search->position + 1, "") : nothing;
    if (item.to > item.from && at(search, item.from) != '-') {
        search->position = item.to;
        return text_in(search, item);
    }
    for (size_t from = search->position; from < search->text.size; from++) {
        if (!is_of_name(at(search, from)) || is_alphanumeric(at(search, from - 1)))
            continue;
        bool starts_name = !is_of_name(at(search, from - 1));
        struct range found = find_known_token(search, from);
        if (found.to == found.from)
            found = find_private_key(search, from);
        if (found.to == found.from && starts_name)
            found = find_named(search, from);
        if (found.to > found.from) {
            search->position = found.to;
            search->is_in_list = takes_list(search, from, found);
            return text_in(search, found);
        }
    }
    search->position = search->text.size;
    return text_of("");
}

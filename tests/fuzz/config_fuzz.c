/* The configuration parser. An input is the whole file. */
#include "tests/fuzz/fuzz.h"

#include "common/utf8.h"
#include "daemon/base/config.h"

#define PATH "fuzz.conf"

void fuzz_add_seeds(void)
{
    static const char *const seeds[] = {
        "\xef\xbb\xbf# a comment\r\n[daemon] ; another\r\ngroup = 'the team' # why\r\n",
        "[disk]\nmax_size = 20G\nmin_free = auto\n",
        "[disk]\nmin_free = 1.5GiB\n[sampling]\nperiod = \"10ms\"",
        "[recent]\nenabled = yes\nkeep = 1h30m\nmax_size = 1M\noutline = off\n",
        "[triggers]\ndeath = no\nerror = true\nslow_step = 2.5\nslow_step_min = 100ms\n",
        "[triggers]\nstall = 2m\nbefore = 30s\nafter = 0\ncooldown = 3650d\n",
        "[Triggers]\nmax_per_hour = 20\nmax_size = 2G\nmax_size = 3G\n",
    };
    for (size_t index = 0; index < COUNT_OF(seeds); index++)
        fuzz_add_seed(text_of(seeds[index]));
}

static bool is_budget(int64_t size)
{
    return size == 0 || size >= MIN_SESSION_BUDGET;
}

static void check_usable(const struct config *config)
{
    const struct trigger_config *triggers = &config->triggers;
    REQUIRE(config->group[0] && memchr(config->group, '\0', sizeof config->group));
    REQUIRE(is_budget(config->disk.max_size) && is_budget(config->recent.max_size) &&
            is_budget(triggers->max_size));
    REQUIRE(config->disk.min_free >= CONFIG_AUTOMATIC && triggers->max_per_hour >= 0);
    REQUIRE(triggers->slow_step == 0 || triggers->slow_step > 1);
    const int64_t durations[] = {config->recent.keep,     config->recent.outline,
                                 config->sampling_period, triggers->stall,
                                 triggers->before,        triggers->after,
                                 triggers->cooldown,      triggers->slow_step_min};
    for (size_t index = 0; index < COUNT_OF(durations); index++)
        REQUIRE(durations[index] >= 0 && durations[index] <= MAX_MONOTONIC_TIME);
}

static size_t count_lines(struct text input)
{
    size_t lines = 1;
    for (size_t index = 0; index < input.size; index++) {
        bool follows_return = index > 0 && input.data[index - 1] == '\r';
        lines += input.data[index] == '\r' || (input.data[index] == '\n' && !follows_return);
    }
    return lines;
}

/* It goes to a terminal or the journal, so it must be one line with nothing to escape. */
static void check_message(const char *message, struct text input)
{
    REQUIRE_OR_SAY(starts_with(message, PATH ":"), message);
    char *rest = NULL;
    size_t line = strtoul(message + strlen(PATH ":"), &rest, 10);
    REQUIRE_OR_SAY(line >= 1 && line <= count_lines(input) && starts_with(rest, ": "), message);
    REQUIRE_OR_SAY(utf8_is_valid(text_of(message)), message);
    for (; *rest; rest++)
        REQUIRE_OR_SAY((unsigned char)*rest >= ' ' && *rest != '\x7f', message);
}

void fuzz_one(struct text input)
{
    union {
        struct config config;
        unsigned char bytes[sizeof(struct config)];
    } output;
    const unsigned char untouched = 0xa5;
    memset(output.bytes, untouched, sizeof output.bytes);
    struct failure failure;
    if (config_parse(input, PATH, &output.config, &failure) == 0) {
        check_usable(&output.config);
        return;
    }
    for (size_t index = 0; index < sizeof output.bytes; index++)
        REQUIRE(output.bytes[index] == untouched);
    check_message(failure.message, input);
}

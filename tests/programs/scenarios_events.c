/* Scenarios about what is emitted. */
#include "scenarios.h"

#include <math.h>

static void awkward_text(const char *word)
{
    (void)word;
    static const char *const texts[] = {
        "quote\" back\\slash",
        "line\nfeed\ttab\x01\x1b[31m\x7f",
        "bad\xff\xc0\xaf\xed\xa0\x80",
        "emoji \xf0\x9f\x94\xa5",
        "'); DROP TABLE names; --",
        "=1+1,\"x\"",
        "",
    };
    for (size_t index = 0; index < sizeof texts / sizeof *texts; index++) {
        profd_name_t name = profd_name(texts[index], texts[index]);
        profd_begin(name);
        profd_arg_string(texts[index], texts[index]);
        profd_instant(name);
        profd_counter(name, 1);
        profd_error(texts[index]);
        profd_end();
    }
    pthread_setname_np(pthread_self(), "\"\\\n\xff");
}

/* The first two long keys have the same words, in another order. */
static void keys_of_each_size(const char *word)
{
    char changing[32] = "";
    for (int round = 0; round < 3000; round++) {
        PROFD_SCOPE("test", "known");
        profd_arg_int("", round);
        profd_arg_int(NULL, 1);
        profd_arg_double("12345678", 0.5);
        profd_arg_int("12345678a", 2);
        profd_arg_int("12345678abcdefgh", 3);
        profd_arg_int("abcdefgh12345678", 4);
        profd_arg_int("12345678abcdefghA", 5);
        profd_arg_int("12345678abcdefghABCDEFGH", 6);
        profd_arg_int("12345678abcdefghABCDEFGH!", 7);
        PROFD_SCOPE("test", "unknown");
        memset(changing, 0, sizeof changing);
        memset(changing, word[0], (size_t)round % 30);
        profd_arg_int(changing, round % 30);
    }
}

static void awkward_values(const char *word)
{
    (void)word;
    PROFD_BEGIN("test", "numbers");
    profd_arg_int("least", INT64_MIN);
    profd_arg_int("most", INT64_MAX);
    profd_arg_int("safe", (int64_t)1 << 53);
    profd_arg_double("nan", NAN);
    profd_arg_double("infinite", -INFINITY);
    profd_arg_double("tiny", 5e-324);
    profd_arg_double("third", 1.0 / 3);
    profd_flow_out(UINT64_MAX);
    profd_async_begin(profd_name("test", "async"), UINT64_MAX);
    PROFD_END();
    PROFD_BEGIN("test", "keys");
    profd_flow_in(UINT64_MAX);
    profd_async_end(profd_name("test", "async"), UINT64_MAX);
    profd_arg_int("again", 1);
    profd_arg_string("again", "later");
    profd_arg_int("open", 1);
    profd_arg_int("user.open", 2);
    profd_arg_int("clipped", 3);
    profd_arg_int("\xfe", 4);
    profd_arg_int("\xff", 5);
    PROFD_END();
    const double samples[] = {1, NAN, INFINITY, -1e300};
    for (size_t index = 0; index < 4; index++)
        profd_counter(profd_name("test", "gauge"), samples[index]);
    profd_counter(profd_name("other", "gauge"), 5e-324);
    profd_step(INT64_MIN);
    profd_step(INT64_MAX);
}

static void nulls_and_errno(const char *word)
{
    (void)word;
    errno = EDOM;
    profd_begin(profd_name(NULL, NULL));
    profd_arg_string(NULL, NULL);
    profd_begin_text(NULL, NULL);
    profd_arg_int(NULL, 1);
    profd_alloc(NULL, NULL, 8);
    profd_alloc(NULL, &errno, 8);
    profd_free(NULL, NULL);
    profd_error(NULL);
    profd_end();
    profd_end();
    for (profd_name_t made_up = 0x7fffffff; made_up < 0x80000002; made_up++) {
        profd_begin(made_up);
        profd_flush(60000);
        profd_end();
    }
    CHECK(errno == EDOM);
}

static void limits(const char *word)
{
    (void)word;
    static char huge[100001];
    for (size_t index = 0; index + 4 < sizeof huge; index += 4)
        strcpy(huge + index, "\xf0\x9f\x94\xa5"); /* NOLINT: it fits */
    profd_begin(profd_name("long", huge));
    profd_arg_string("value", huge);
    profd_begin_text("long", huge);
    profd_end();
    profd_end();

    PROFD_BEGIN("test", "many arguments");
    for (int index = 0; index < 70; index++) {
        char key[16];
        snprintf(key, sizeof key, "key%d", index);
        profd_arg_int(key, index);
    }
    PROFD_END();

    for (int depth = 0; depth < 1030; depth++)
        PROFD_BEGIN("test", "deep");
    for (int depth = 0; depth < 1030 + 3; depth++)
        PROFD_END();
    PROFD_SCOPE("test", "after");
}

/* They are long, so that the daemon cannot remember half of them. */
static void names_in_turn(const char *word)
{
    (void)word;
    char text[512];
    for (int index = 0; index < 4 * 12000; index++) {
        snprintf(text, sizeof text, "%0400d", index % 12000);
        profd_counter(profd_name("many", text), index % 12000);
    }
    CHECK(profd_flush(300000) == 0);
}

static void many_names(const char *word)
{
    (void)word;
    char text[32];
    for (int index = 0; index < 1000005; index++) {
        snprintf(text, sizeof text, "name %d", index);
        profd_name_t name = profd_name("many", text);
        if (index >= 999998) {
            profd_begin(name);
            profd_end();
        }
    }
    CHECK(profd_name("many", "name 7") == profd_name("many", "name 7"));
    profd_begin_text("many", "one-off");
    profd_end();
}

static void *emit_mixed(void *rounds)
{
    profd_name_t mark = profd_name("test", "mark");
    PROFD_SCOPE("test", "thread");
    for (long round = 0; round < *(long *)rounds; round++) {
        PROFD_SCOPE("test", "outer");
        profd_begin_text("test", "inner");
        profd_instant(mark);
        profd_end();
    }
    return NULL;
}

/* Each of 4 threads emits 1 + 3 × WORD events. */
static void flood(const char *word)
{
    long rounds = strtol(word, NULL, 10);
    pthread_t threads[4];
    for (size_t index = 0; index < 4; index++)
        threads[index] = start_thread(emit_mixed, &rounds);
    for (size_t index = 0; index < 4; index++)
        pthread_join(threads[index], NULL);
    printf("%ld\n", own_status("VmHWM:"));
}

/* Each span's arguments say what the clock showed just before and just after its begin. */
static void *emit_timed(void *unused)
{
    for (int index = 0; index < 300; index++) {
        int64_t before = monotonic_nanoseconds();
        PROFD_SCOPE("test", "timed");
        profd_arg_int("after", monotonic_nanoseconds());
        profd_arg_int("before", before);
        usleep(index % 100 == 99 ? 150000 : (useconds_t)index);
    }
    return unused;
}

static void clocks(const char *word)
{
    (void)word;
    pid_t child = fork();
    pthread_t thread = start_thread(emit_timed, NULL);
    emit_timed(NULL);
    pthread_join(thread, NULL);
    if (child > 0)
        wait_for_child(child);
}

enum {
    HANDOVERS = 100000
};

static long handed_over;

static void *take_handovers(void *blocks)
{
    profd_name_t name = profd_name("test", "request");
    for (long id = 0; id < HANDOVERS; id++) {
        while (__atomic_load_n(&handed_over, __ATOMIC_ACQUIRE) <= id)
            sched_yield();
        PROFD_SCOPE("test", "take");
        profd_flow_in((uint64_t)id);
        profd_async_end(name, (uint64_t)id);
        profd_free("pool", (char *)blocks + id);
    }
    return NULL;
}

static void handovers(const char *word)
{
    (void)word;
    static char blocks[HANDOVERS];
    profd_name_t name = profd_name("test", "request");
    pthread_t taker = start_thread(take_handovers, blocks);
    for (long id = 0; id < HANDOVERS; id++) {
        PROFD_SCOPE("test", "give");
        profd_alloc("pool", blocks + id, 1);
        profd_async_begin(name, (uint64_t)id);
        profd_flow_out((uint64_t)id);
        __atomic_store_n(&handed_over, id + 1, __ATOMIC_RELEASE);
    }
    pthread_join(taker, NULL);
}

static void *work_forever(void *unused)
{
    PROFD_SCOPE("test", "forever");
    profd_name_t counter = profd_name("test", "round");
    for (uint64_t round = 0;; round++) {
        profd_step((int64_t)round);
        PROFD_SCOPE("test", "round");
        profd_flow_in(round - 1);
        profd_counter(counter, (double)round);
        if (round > 0)
            profd_async_end(counter, round - 1);
        profd_async_begin(counter, round);
        profd_begin_text("test", "sleep");
        usleep(100);
        profd_end();
        profd_flow_out(round);
    }
    return unused;
}

/* Works until the end of its input, and exits with the work still going. */
static void busy(const char *word)
{
    (void)word;
    PROFD_SCOPE("test", "main");
    pthread_detach(start_thread(work_forever, NULL));
    CHECK(profd_flush(60000) == 0);
    puts("running");
    fflush(stdout);
    CHECK(getchar() == EOF);
}

const struct scenario event_scenarios[] = {
    {"awkward_text", awkward_text},
    {"keys_of_each_size", keys_of_each_size},
    {"awkward_values", awkward_values},
    {"nulls_and_errno", nulls_and_errno},
    {"limits", limits},
    {"many_names", many_names},
    {"names_in_turn", names_in_turn},
    {"flood", flood},
    {"clocks", clocks},
    {"handovers", handovers},
    {"busy", busy},
    {0},
};

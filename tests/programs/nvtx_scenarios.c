/* Programs that use NVTX and know nothing of profd. The first argument picks one. */
#include <nvtx3/nvToolsExt.h>

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <wchar.h>

#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "line %d: %s\n", __LINE__, #condition);                                \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

static const char *argument;

static nvtxEventAttributes_t named(const char *name)
{
    return (nvtxEventAttributes_t){.version = NVTX_VERSION,
                                   .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                   .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                   .message.ascii = name};
}

static nvtxEventAttributes_t registered(nvtxStringHandle_t string)
{
    nvtxEventAttributes_t event = named(NULL);
    event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    event.message.registered = string;
    return event;
}

static pthread_t start_thread(void *(*work)(void *), void *context)
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, work, context) == 0);
    return thread;
}

static void *end_range(void *id)
{
    nvtxRangeEnd(*(nvtxRangeId_t *)id);
    CHECK(nvtxRangePushA("other thread") == 0 && nvtxRangePop() == 0);
    return NULL;
}

static void every_call(void)
{
    nvtxInitialize(NULL);
    errno = EDOM;
    char changing[] = "narrow";
    nvtxEventAttributes_t event = named("full");
    CHECK(nvtxRangePushA(changing) == 0);
    changing[0] = '!';
    CHECK(nvtxRangePushW(L"w\u00efde \u20ac\U0001F680") == 1);
    CHECK(nvtxRangePushEx(&event) == 2);
    nvtxMarkA("a");
    nvtxMarkW(L"w");
    nvtxMarkEx(&event);
    nvtxRangeId_t ids[] = {nvtxRangeStartA("a"), nvtxRangeStartA("a"), nvtxRangeStartW(L"w"),
                           nvtxRangeStartEx(&event)};
    nvtxRangeEnd(ids[0]);
    nvtxRangeEnd(ids[2]);
    nvtxRangeEnd(ids[1]);

    nvtxDomainHandle_t domain = nvtxDomainCreateW(L"library");
    CHECK(domain == nvtxDomainCreateA("library"));
    event = registered(nvtxDomainRegisterStringW(domain, L"kept"));
    CHECK(nvtxDomainRangePushEx(domain, &event) == 0);
    nvtxDomainMarkEx(domain, &event);
    nvtxDomainRangeEnd(domain, nvtxDomainRangeStartEx(domain, &event));
    CHECK(nvtxDomainRangePop(domain) == 0);
    CHECK(nvtxRangePushEx(&event) == 3);
    CHECK(errno == EDOM);
    pthread_join(start_thread(end_range, &ids[3]), NULL);
    for (int level = 3; level >= 0; level--)
        CHECK(nvtxRangePop() == level);
}

static void payloads(void)
{
    static const struct {
        int32_t type;
        union payload_t value;
    } cases[] = {
        {NVTX_PAYLOAD_TYPE_UNSIGNED_INT64, {.ullValue = 7}},
        {NVTX_PAYLOAD_TYPE_UNSIGNED_INT64, {.ullValue = UINT64_MAX}},
        {NVTX_PAYLOAD_TYPE_INT64, {.llValue = INT64_MIN}},
        {NVTX_PAYLOAD_TYPE_DOUBLE, {.dValue = 0.25}},
        {NVTX_PAYLOAD_TYPE_UNSIGNED_INT32, {.uiValue = UINT32_MAX}},
        {NVTX_PAYLOAD_TYPE_INT32, {.iValue = -5}},
        {NVTX_PAYLOAD_TYPE_FLOAT, {.fValue = 1.5F}},
        {(int32_t)0xDFBD0009, {.ullValue = 8}},
    };
    for (size_t index = 0; index < sizeof cases / sizeof *cases; index++) {
        nvtxEventAttributes_t event = named("payload");
        event.payloadType = cases[index].type;
        event.payload = cases[index].value;
        nvtxRangePushEx(&event);
        nvtxMarkEx(&event);
        nvtxRangeEnd(nvtxRangeStartEx(&event));
        nvtxRangePop();
    }
}

static void categories(void)
{
    nvtxDomainHandle_t domain = nvtxDomainCreateA("library");
    nvtxNameCategoryA(1, "first");
    nvtxNameCategoryW(1, L"renamed");
    nvtxDomainNameCategoryA(domain, 2, "narrow");
    nvtxDomainNameCategoryW(domain, 3, L"wide");
    nvtxEventAttributes_t event = named("mark");
    for (event.category = 1; event.category <= 3; event.category++) {
        nvtxMarkEx(&event);
        nvtxDomainMarkEx(domain, &event);
    }
}

static void bad_input(void)
{
    static wchar_t endless[100000];
    wmemset(endless, L'\u20ac', sizeof endless / sizeof *endless - 1);
    nvtxMarkW(endless);
    nvtxMarkW((const wchar_t[]){L'a', 0xd800, 0x110000, -1, 0});
    nvtxMarkA("b\xff");
    nvtxMarkA(NULL);
    nvtxMarkW(NULL);
    nvtxMarkEx(NULL);
    nvtxEventAttributes_t event = registered((nvtxStringHandle_t)&endless);
    nvtxDomainMarkEx((nvtxDomainHandle_t)&endless, &event);
    event = named("past the end");
    event.size = 8;
    nvtxMarkEx(&event);
    CHECK(nvtxRangePop() < 0);
    CHECK(nvtxRangePushEx(NULL) == 0 && nvtxRangePop() == 0);
    nvtxRangeEnd(0);
    nvtxRangeEnd(12345);
    nvtxNameCategoryA(1, NULL);
    nvtxNameOsThreadA((uint32_t)gettid(), NULL);
    nvtxNameOsThreadA(0, "nobody");
    nvtxDomainResourceDestroy(nvtxDomainResourceCreate(nvtxDomainCreateA(NULL), NULL));
}

static pthread_barrier_t meeting;
static uint32_t worker_tid;

static void *be_named(void *marks_first)
{
    if (marks_first)
        nvtxMarkA("before");
    worker_tid = (uint32_t)gettid();
    pthread_barrier_wait(&meeting);
    pthread_barrier_wait(&meeting);
    if (!marks_first)
        nvtxMarkA("after");
    return NULL;
}

static void name_a_worker(void *marks_first, const wchar_t *name)
{
    pthread_t thread = start_thread(be_named, marks_first);
    pthread_barrier_wait(&meeting);
    nvtxNameOsThreadW(worker_tid, name);
    pthread_barrier_wait(&meeting);
    pthread_join(thread, NULL);
}

static void *name_itself(void *way)
{
    nvtxResourceAttributes_t resource = {.version = NVTX_VERSION,
                                         .size = sizeof resource,
                                         .identifierType = NVTX_RESOURCE_TYPE_GENERIC_THREAD_POSIX,
                                         .identifier.ullValue = pthread_self(),
                                         .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                         .message.ascii = way};
    if (way && strcmp(way, "resource") == 0)
        nvtxDomainResourceCreate(NULL, &resource);
    else if (way)
        nvtxNameOsThreadA((uint32_t)pthread_self(), way);
    nvtxMarkA("itself");
    return NULL;
}

static void thread_names(void)
{
    static char endless[1000];
    nvtxNameOsThreadA((uint32_t)gettid(), "the main thread with a long name");
    nvtxMarkA("main");
    pthread_barrier_init(&meeting, NULL, 2);
    name_a_worker(NULL, L"named before its first event");
    name_a_worker(&meeting, L"named after its last event");
    char *ways[] = {"resource", "by pthread_self", NULL, memset(endless, 'x', sizeof endless - 1)};
    for (size_t index = 0; index < sizeof ways / sizeof *ways; index++)
        pthread_join(start_thread(name_itself, ways[index]), NULL);
    char own[16];
    CHECK(pthread_getname_np(pthread_self(), own, sizeof own) == 0);
    CHECK(strcmp(own, "nvtx_scenarios") == 0);
}

static void plugins(void)
{
    nvtxDomainHandle_t domain = nvtxDomainCreateA("shared");
    for (int level = 0; level < 2; level++) {
        void *plugin = dlopen(argument, RTLD_NOW);
        CHECK(plugin);
        CHECK(((int (*)(void))dlsym(plugin, "plugin_push"))() == level);
        CHECK(dlclose(plugin) == 0 && !dlopen(argument, RTLD_NOW | RTLD_NOLOAD));
    }
    CHECK(nvtxDomainRangePop(domain) == 1);
    CHECK(nvtxDomainRangePop(domain) == 0);
}

static void range_in(nvtxDomainHandle_t domain, const char *name)
{
    nvtxEventAttributes_t event = registered(nvtxDomainRegisterStringA(domain, name));
    CHECK(nvtxDomainRangePushEx(domain, &event) == 0 && nvtxDomainRangePop(domain) == 0);
}

static void overflow(void)
{
    char name[1000];
    range_in(NULL, "early");
    for (int index = 0; index < 100000; index++) {
        snprintf(name, sizeof name, "%0*d", index < 20000 ? 999 : 1, index);
        CHECK(nvtxDomainRegisterStringA(NULL, name));
    }
    range_in(NULL, "late");
    range_in(NULL, "early");
    nvtxRangeEnd(nvtxRangeStartA("late"));
    nvtxMarkA("late");
    nvtxEventAttributes_t event = named("in domain");
    for (int index = 0; index < 2000; index++) {
        snprintf(name, sizeof name, "domain %d", index);
        nvtxDomainMarkEx(nvtxDomainCreateA(name), &event);
    }
}

static void *race(void *unused)
{
    pthread_barrier_wait(&meeting);
    for (int index = 0; index < 500; index++) {
        char name[32];
        snprintf(name, sizeof name, "name %d", index);
        range_in(nvtxDomainCreateA(name), name);
    }
    return unused;
}

static void threads(void)
{
    pthread_t racers[4];
    nvtxInitialize(NULL);
    pthread_barrier_init(&meeting, NULL, 4);
    for (size_t index = 0; index < 4; index++)
        racers[index] = start_thread(race, NULL);
    for (size_t index = 0; index < 4; index++)
        pthread_join(racers[index], NULL);
}

static double thread_nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

/* In bursts that fit the ring, with time between them for it to drain. Prints the best. */
static void print_cost(const char *what, nvtxEventAttributes_t event)
{
    const int burst = 5000;
    double best = 1e9;
    for (int round = 0; round < 100; round++) {
        double start = thread_nanoseconds();
        for (int index = 0; index < burst; index++) {
            nvtxRangePushEx(&event);
            nvtxRangePop();
        }
        double each = (thread_nanoseconds() - start) / burst;
        best = each < best ? each : best;
        usleep(10000);
    }
    printf("%s: %.1f ns\n", what, best);
}

static void cost(void)
{
    print_cost("text", named("aten::conv2d"));
    print_cost("registered", registered(nvtxDomainRegisterStringA(NULL, "aten::conv2d")));
}

int main(int count, char **arguments)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {
        {"every_call", every_call}, {"payloads", payloads},         {"categories", categories},
        {"bad_input", bad_input},   {"thread_names", thread_names}, {"plugins", plugins},
        {"overflow", overflow},     {"threads", threads},           {"cost", cost},
    };
    argument = count > 2 ? arguments[2] : "";
    for (size_t index = 0; count > 1 && index < sizeof scenarios / sizeof *scenarios; index++) {
        if (strcmp(arguments[1], scenarios[index].name) == 0) {
            scenarios[index].run();
            return 0;
        }
    }
    return 2;
}

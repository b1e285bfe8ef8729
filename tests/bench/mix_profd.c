/* Kernels go through the CUPTI collector, from the fake libcupti that the last argument names. */
#include <profd.h>

#include "tests/bench/mix.h"
#include "tests/gpu/fake_cupti/control.h"

#include <dlfcn.h>

/* Nothing makes a GPU wait for the collector, and this one is far faster than any real one. */
enum {
    STEPS_PER_FLUSH = 100
};

static profd_name_t names[NAMES];
static const char *kernel_names[KERNEL_NAMES];
static const struct fake_cupti *cupti;
static uint32_t launch_call;

static void emit_span(const struct operation *operation, long sequence)
{
    profd_begin(names[operation->name]);
    if (operation->shape) {
        profd_arg_int("sequence", sequence);
        profd_arg_string("shapes", operation->shape);
    }
    run_inside(operation);
    profd_end();
}

static void emit_kernel(int name, long duration)
{
    static uint32_t correlation;
    struct fake_activity call = {.kind = FAKE_RUNTIME_CALL,
                                 .call = launch_call,
                                 .correlation = ++correlation,
                                 .stream = 7,
                                 .start = cupti->now()};
    struct fake_activity kernel = call;
    kernel.kind = FAKE_KERNEL;
    kernel.name = kernel_names[name];
    kernel.start = call.end = cupti->now() + 1;
    kernel.end = kernel.start + (uint64_t)duration;
    cupti->record(&kernel);
    cupti->record(&call);
}

static void emit_step(long number)
{
    if (number % STEPS_PER_FLUSH == STEPS_PER_FLUSH - 1)
        profd_flush(60000);
    profd_step(number);
}

static void *symbol_of(const char *path, const char *name)
{
    void *library = path ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
    void *symbol = library ? dlsym(library, name) : NULL;
    if (!symbol)
        errx(1, "cannot find %s in %s", name, path ? path : "CUDA_INJECTION64_PATH");
    return symbol;
}

static void start_gpu(const char *path)
{
    cupti = symbol_of(path, FAKE_CUPTI_SYMBOL);
    cupti->enter(FAKE_INJECTING);
    ((int (*)(void))symbol_of(getenv("CUDA_INJECTION64_PATH"), "InitializeInjection"))();
    cupti->enter(FAKE_RUNNING);
    launch_call = cupti->find_call(FAKE_RUNTIME_CALL, "cudaLaunchKernel");
    for (int index = 0; index < KERNEL_NAMES; index++) {
        char name[64];
        snprintf(name, sizeof name, "triton_poi_fused_add_mul_%d", index);
        kernel_names[index] = cupti->load_name(name);
    }
}

int main(int count, char **arguments)
{
    if (count != 3)
        errx(2, "usage: mix_profd SPANS LIBCUPTI");
    for (int index = 0; index < NAMES; index++) {
        char name[32];
        snprintf(name, sizeof name, "aten::operator_%d", index);
        names[index] = profd_name("bench", name);
    }
    profd_flush(10000);
    start_gpu(arguments[2]);
    return do_mix(count, arguments);
}

/* What a thread waits for, by the libraries that it is in, its system call and its C frames. */
#include "client/analysis/doctor/hung/hang_threads.h"
#include "client/analysis/stats/sightings.h"
#include "client/analysis/tables/collectives.h"
#include "schema/native/stack_merger.h"

#define DISTRIBUTED "torch/distributed/distributed_c10d.py"

/* ---- Python's frames ---- */

/* `file` is the start of a path in a library. Without `function`, any counts. */
static bool is_in(const struct stack_frame *frame, const char *file, const char *function)
{
    struct text path = file_in_library(frame->file);
    size_t size = strlen(file);
    return !frame->is_users && path.size >= size && memcmp(path.data, file, size) == 0 &&
           (!function || text_equal(function_bare_name(frame->function), text_of(function)));
}

/* The outermost such frame among those that the user's innermost one called. */
static const struct stack_frame *find_call(struct stack stack, const char *file,
                                           const char *function)
{
    const struct stack_frame *found = NULL;
    for (size_t index = stack.depth; index-- > 0 && !stack.frames[index].is_users;) {
        if (is_in(&stack.frames[index], file, function))
            found = &stack.frames[index];
    }
    return found;
}

/* A library comes before those that it is built on. */
static const struct {
    const char *file;
    const char *function;
    enum wait wait;
} library_waits[] = {
    {DISTRIBUTED, "init_process_group", WAIT_RENDEZVOUS},
    {DISTRIBUTED, NULL, WAIT_COLLECTIVE},
    {"torch/cuda/", "synchronize", WAIT_GPU},
    {"torch/utils/data/dataloader.py", "_try_get_data", WAIT_LOADER},
    {"multiprocessing/pool.py", "get", WAIT_POOL},
    {"multiprocessing/pool.py", "next", WAIT_POOL},
    {"multiprocessing/pool.py", "join", WAIT_POOL},
    {"concurrent/futures/_base.py", NULL, WAIT_POOL},
    {"subprocess.py", NULL, WAIT_CHILD},
    {"multiprocessing/process.py", "join", WAIT_CHILD},
    {"torch/multiprocessing/spawn.py", "join", WAIT_CHILD},
    {"threading.py", "join", WAIT_THREAD},
    {"threading.py", "_shutdown", WAIT_THREAD},
    {"socketserver.py", "serve_forever", WAIT_CLIENT},
    {"socket.py", "accept", WAIT_CLIENT},
    {"asyncio/", "_run_once", WAIT_EVENT_LOOP},
    {"pdb.py", NULL, WAIT_TERMINAL},
    {"filelock/", NULL, WAIT_FILE},
    {"torch/utils/file_baton.py", NULL, WAIT_FILE},
    {"urllib3/", NULL, WAIT_SOCKET},
    {"httpcore/", NULL, WAIT_SOCKET},
    {"grpc/", NULL, WAIT_SOCKET},
    {"http/client.py", NULL, WAIT_SOCKET},
    {"ssl.py", NULL, WAIT_SOCKET},
    {"socket.py", NULL, WAIT_SOCKET},
    {"queue.py", NULL, WAIT_QUEUE},
    {"multiprocessing/queues.py", NULL, WAIT_QUEUE},
    {"multiprocessing/connection.py", NULL, WAIT_QUEUE},
    {"multiprocessing/synchronize.py", "wait", WAIT_EVENT},
    {"multiprocessing/synchronize.py", NULL, WAIT_LOCK},
    {"threading.py", "acquire", WAIT_LOCK},
    {"threading.py", "__enter__", WAIT_LOCK},
    {"threading.py", "wait", WAIT_EVENT},
    {"logging/", "acquire", WAIT_LOCK},
    {"<frozen importlib", "acquire", WAIT_LOCK},
};

static enum wait wait_of_libraries(struct stack stack)
{
    for (size_t index = 0; index < COUNT_OF(library_waits); index++) {
        if (find_call(stack, library_waits[index].file, library_waits[index].function))
            return library_waits[index].wait;
    }
    return WAIT_UNKNOWN;
}

bool thread_has_task(const struct sampled_thread *thread)
{
    bool is_in_worker = false;
    for (size_t index = 0; index < thread->stack.depth; index++) {
        const struct stack_frame *frame = &thread->stack.frames[index];
        if (is_in(frame, "torch/utils/data/_utils/fetch.py", NULL) ||
            (is_in_worker && code_kind_of(frame) >= CODE_OF_PACKAGE))
            return true;
        is_in_worker |= is_in(frame, "torch/utils/data/_utils/worker.py", NULL) ||
                        is_in(frame, "multiprocessing/pool.py", "worker") ||
                        is_in(frame, "concurrent/futures/", "_worker") ||
                        is_in(frame, "concurrent/futures/", "_process_worker");
    }
    return false;
}

bool thread_is_in_long_work(const struct sampled_thread *thread)
{
    static const char *const files[] = {
        "torch/serialization.py", "torch/distributed/checkpoint/",  "safetensors/",
        "torch/_inductor/",       "torch/_dynamo/convert_frame.py", "<frozen importlib"};
    for (size_t index = 0; index < COUNT_OF(files); index++) {
        if (find_call(thread->stack, files[index], NULL))
            return true;
    }
    return false;
}

struct text thread_collective(const struct sampled_thread *thread)
{
    const struct stack_frame *call = find_call(thread->stack, DISTRIBUTED, NULL);
    return call ? function_bare_name(call->function) : text_of("");
}

/* ---- System calls ---- */

/* Up to Python 3.10, a sleep is a `select`. A socket that has a timeout waits in `poll`. */
static const struct {
    const char *names;
    enum wait wait;
} system_waits[] = {
    {" nanosleep clock_nanosleep restart_syscall pause select pselect6 ", WAIT_SLEEP},
    {" recvfrom recvmsg sendto sendmsg connect poll ppoll ", WAIT_SOCKET},
    {" accept accept4 ", WAIT_CLIENT},
    {" wait4 waitid ", WAIT_CHILD},
    {" open openat openat2 close read readv pread64 preadv write writev pwrite64 pwritev flock"
     " fcntl fsync fdatasync sync msync stat lstat fstat newfstatat statx access getdents64 rename"
     " renameat renameat2 unlink unlinkat mkdir mkdirat sendfile copy_file_range ",
     WAIT_FILE},
    {" futex ", WAIT_LOCK},
};

static enum wait wait_of_system_call(struct text name)
{
    AUTO_BUFFER word = {0};
    buffer_printf(&word, " %.*s ", (int)name.size, name.data);
    for (size_t index = 0; !word.failed && index < COUNT_OF(system_waits); index++) {
        if (strstr(system_waits[index].names, buffer_string(&word)))
            return system_waits[index].wait;
    }
    return WAIT_UNKNOWN;
}

static bool is_for_other_processors(enum wait wait)
{
    return wait == WAIT_COLLECTIVE || wait == WAIT_RENDEZVOUS || wait == WAIT_GPU;
}

enum wait wait_of_sample(struct reader *reader, struct stack stack, const struct sample_run *run)
{
    enum wait wait = wait_of_libraries(stack);
    if (is_for_other_processors(wait))
        return wait;
    if (run->state == STATE_ON_CPU || run->state == STATE_WAITING_FOR_CPU)
        return run->holds_gil ? WAIT_BUSY_LOOP : WAIT_NATIVE_CODE;
    if (wait != WAIT_UNKNOWN)
        return wait;
    if (run->state == STATE_WAITING_FOR_GIL)
        return WAIT_GIL;
    wait = run->waits_for_storage
               ? WAIT_FILE
               : wait_of_system_call(system_call_name(reader, run->system_call_id));
    /* PyTorch waits in a futex for its own threads, as in every backward pass on a GPU. */
    const struct stack_frame *innermost = stack_innermost(stack);
    bool is_in_framework = innermost && code_kind_of(innermost) == CODE_OF_FRAMEWORK;
    return wait == WAIT_LOCK && is_in_framework ? WAIT_UNKNOWN : wait;
}

/* ---- C's frames ---- */

/* Parts of the names of functions or modules. The first that any frame has counts. */
static const struct {
    const char *const *words;
    enum wait wait;
} native_waits[] = {
    {(const char *const[]){"c10d::", "gloo::", "libnccl", NULL}, WAIT_COLLECTIVE},
    {(const char *const[]){"libcuda", "libamdhip", NULL}, WAIT_GPU},
    {(const char *const[]){"builtin_input", NULL}, WAIT_TERMINAL},
    {(const char *const[]){"_queue.cpython", "_queue_SimpleQueue", NULL}, WAIT_QUEUE},
    {(const char *const[]){"_socket.cpython", "_ssl.cpython", "select.cpython", "sock_call",
                           "_ssl__", "select_select", "getaddrinfo", NULL},
     WAIT_SOCKET},
    {(const char *const[]){"PyThread_acquire_lock", "pthread_mutex_lock", "PyMutex_Lock", NULL},
     WAIT_LOCK},
};

struct consultation {
    struct survey *survey;
    struct sampled_thread *thread;
    bool is_in_doubt;
    int64_t waited;
};

/* Only the frames inside Python's innermost say what it waits for. */
static enum wait wait_of_native_frames(const struct merged_stack *stack,
                                       const struct string_table *texts, enum wait otherwise)
{
    AUTO_BUFFER names = {0};
    for (size_t index = stack->count; index-- > 0 && stack->items[index].kind != FRAME_PYTHON;) {
        if (stack->items[index].kind == FRAME_NATIVE)
            merged_frame_describe(&names, texts, stack->items[index]);
    }
    for (size_t index = 0; index < COUNT_OF(native_waits); index++) {
        if (has_any_word(buffer_string(&names), native_waits[index].words))
            return native_waits[index].wait;
    }
    return otherwise;
}

static void take_sighting(void *context, const struct sighting *sighting)
{
    struct consultation *consultation = context;
    struct sampled_thread *thread = consultation->thread;
    struct survey *survey = consultation->survey;
    if (sighting->run.thread_id != thread->thread_id || sighting->native.size == 0)
        return;
    consultation->waited = sighting->until - sighting->since;
    if (!consultation->is_in_doubt)
        return;
    CLEANUP(string_table_free) struct string_table texts = {0};
    CLEANUP(stack_merger_free) struct stack_merger merger = {&survey->reader->symbols, &texts};
    AUTO_MERGED_STACK stack = {0};
    stack_merger_start(
        &merger, frame_table_read(&survey->frames, survey->reader, buffer_text(&sighting->stack)),
        &stack);
    stack_merge(&merger, buffer_text(&sighting->native), 0, &stack);
    thread->wait = wait_of_native_frames(&stack, &texts, thread->wait);
}

int64_t thread_consult_dump(struct survey *survey, struct sampled_thread *thread)
{
    struct consultation consultation = {survey, thread,
                                        wait_of_libraries(thread->stack) == WAIT_UNKNOWN};
    struct sightings_request request = {thread->process_id, .ts = thread->ts,
                                        .asked_ts = INT64_MAX};
    if (thread->system_call_id != 0)
        sightings_find(survey->reader, &request, take_sighting, &consultation);
    return consultation.waited;
}

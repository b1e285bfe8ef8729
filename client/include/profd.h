/*
 * profd's interface for C and C++. docs/c-interface.md is its manual.
 *
 * There is no set-up call. Every call is thread-safe, keeps errno, copies its strings, accepts
 * NULL, and never aborts or prints. None is async-signal-safe.
 *
 * Define PROFD_DISABLE before including this file to compile every call out. The program then
 * needs no library.
 */
#ifndef PROFD_H
#define PROFD_H

#include <errno.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A category and a name. Good for the life of the process, and in its forked children. */
typedef uint32_t profd_name_t;

#define PROFD_INLINE_ static __inline__ __attribute__((always_inline, unused))

#ifndef PROFD_DISABLE

#ifndef PROFD_EXPORT_
#define PROFD_EXPORT_ __attribute__((visibility("default")))
#endif
#if defined(__has_attribute) && !defined(__clang__)
#if __has_attribute(noplt)
#define PROFD_FUNCTION_ PROFD_EXPORT_ __attribute__((noplt))
#endif
#endif
#ifndef PROFD_FUNCTION_
#define PROFD_FUNCTION_ PROFD_EXPORT_
#endif

/* Equal strings give equal handles. Look a name up once and keep the handle. */
PROFD_FUNCTION_ profd_name_t profd_name(const char *category, const char *name);

/* Spans nest within a thread: an end closes the thread's innermost open span. */
PROFD_FUNCTION_ void profd_begin(profd_name_t name);
PROFD_FUNCTION_ void profd_end(void);

/* Begins a span whose name is used once. No handle is kept, so there is no limit on such names. */
PROFD_FUNCTION_ void profd_begin_text(const char *category, const char *name);

PROFD_FUNCTION_ void profd_instant(profd_name_t name);
PROFD_FUNCTION_ void profd_counter(profd_name_t name, double value);

/* Arguments go to the innermost open span. Setting a key again replaces its value. */
PROFD_FUNCTION_ void profd_arg_int(const char *key, int64_t value);
PROFD_FUNCTION_ void profd_arg_double(const char *key, double value);
PROFD_FUNCTION_ void profd_arg_string(const char *key, const char *value);

/* Sends the arguments that follow to the thread's next event instead, such as an instant. */
PROFD_FUNCTION_ void profd_arg_next(void);

/* A span that may end on another thread. The id is per process and name. */
PROFD_FUNCTION_ void profd_async_begin(profd_name_t name, uint64_t id);
PROFD_FUNCTION_ void profd_async_end(profd_name_t name, uint64_t id);

/* An arrow from the span open at the latest out to the span open at the in. Ids are per process. */
PROFD_FUNCTION_ void profd_flow_out(uint64_t id);
PROFD_FUNCTION_ void profd_flow_in(uint64_t id);

/* Call profd_alloc after taking a block and profd_free before giving it back. */
PROFD_FUNCTION_ void profd_alloc(const char *pool, const void *address, uint64_t size)
#if defined(__GNUC__) && __GNUC__ >= 11
    __attribute__((access(none, 2)))
#endif
    ;
PROFD_FUNCTION_ void profd_free(const char *pool, const void *address)
#if defined(__GNUC__) && __GNUC__ >= 11
    __attribute__((access(none, 2)))
#endif
    ;

/* Steps belong to the process. A step ends the one before it. */
PROFD_FUNCTION_ void profd_step(int64_t number);
PROFD_FUNCTION_ void profd_step_end(void);

/* Records the message and marks the innermost open span. */
PROFD_FUNCTION_ void profd_error(const char *message);

/*
 * Waits until all that was emitted before the call is committed. Returns 0, -ENOTCONN without a
 * daemon, -ETIMEDOUT, or -EIO if the daemon could not write. A negative timeout never ends.
 */
PROFD_FUNCTION_ int profd_flush(int timeout_ms);

/*
 * Not for direct use. While nothing records, a begin only pushes its name here, so that a session
 * started on a stuck job shows where it is. While recording, it also writes to the ring. With both
 * limits at 0, everything goes through the library. The pointer is never NULL, and the layout is
 * fixed for as long as the variable keeps its name.
 */
struct profd_thread {
    uint32_t inline_limit; /* on the depth; 0 while recording */
    uint32_t depth;
    uint32_t head;
    uint32_t head_limit; /* 0 unless a begin or an end may simply be written */
    uint64_t *ring;
    profd_name_t names[1024];
};

enum {
    PROFD_STAMP_SHIFT_ = 5,
    PROFD_STAMP_END_ = 2,
    PROFD_STAMP_BEGIN_ = 4,
    PROFD_STAMP_NUMBER_ = 25,
    PROFD_NUMBER_KEY_SIZE_ = 24
};

extern PROFD_EXPORT_ __thread struct profd_thread *profd_thread_v1
    __attribute__((tls_model("initial-exec")));

/*
 * Another thread looks at the stack, so stores to it must reach memory. Atomics would see to that,
 * but would also stop the compiler from keeping the depth in a register, which doubles the cost.
 */
#ifdef __has_feature
#if __has_feature(thread_sanitizer)
#define PROFD_USES_ATOMICS_
#endif
#endif
#if defined(__SANITIZE_THREAD__) || defined(PROFD_USES_ATOMICS_)
#define PROFD_READ_(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define PROFD_WRITE_(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#elif !defined(__x86_64__)
/* Only x86 keeps plain stores in order, and a name must be in place before the depth shows it. */
#define PROFD_READ_(place) __atomic_load_n(&(place), __ATOMIC_RELAXED)
#define PROFD_WRITE_(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#else
#define PROFD_READ_(place) (*(volatile uint32_t *)&(place))
#define PROFD_WRITE_(place, value)                                                                 \
    do {                                                                                           \
        (place) = (value);                                                                         \
        __asm__ __volatile__("" : : "m"(place));                                                   \
    } while (0)
#endif

PROFD_INLINE_ int profd_can_record_inline_(struct profd_thread *thread)
{
#ifdef __x86_64__
    return __builtin_expect(thread->head < PROFD_READ_(thread->head_limit), 1) != 0;
#else
    (void)thread;
    return 0;
#endif
}

PROFD_INLINE_ uint64_t profd_stamp_(uint64_t kind)
{
#ifdef __x86_64__
    return (__builtin_ia32_rdtsc() << PROFD_STAMP_SHIFT_) + kind;
#else
    return kind;
#endif
}

/* 0 if it is the library's to do. */
PROFD_INLINE_ int profd_try_begin_(profd_name_t name, int is_named)
{
    struct profd_thread *thread = profd_thread_v1;
    uint32_t depth = thread->depth;
    if (__builtin_expect(is_named, 1) && depth < PROFD_READ_(thread->inline_limit)) {
        PROFD_WRITE_(thread->names[depth], name);
        PROFD_WRITE_(thread->depth, depth + 1);
        return 1;
    }
    if (is_named && profd_can_record_inline_(thread)) {
        uint32_t head = thread->head;
        uint64_t *place = thread->ring + head;
        PROFD_WRITE_(thread->names[depth], name);
        PROFD_WRITE_(thread->depth, depth + 1);
        place[1] = name;
        place[0] = profd_stamp_(PROFD_STAMP_BEGIN_);
        __atomic_store_n(&thread->head, head + 2, __ATOMIC_RELEASE);
        return 1;
    }
    return 0;
}

PROFD_INLINE_ void profd_begin_inline_(profd_name_t name)
{
    if (!profd_try_begin_(name, 1))
        (profd_begin)(name);
}

PROFD_INLINE_ void profd_end_inline_(void)
{
    struct profd_thread *thread = profd_thread_v1;
    uint32_t depth = thread->depth - 1;
    if (depth < PROFD_READ_(thread->inline_limit)) {
        PROFD_WRITE_(thread->depth, depth);
    } else if (profd_can_record_inline_(thread) && __builtin_expect(depth != UINT32_MAX, 1)) {
        uint32_t head = thread->head;
        PROFD_WRITE_(thread->depth, depth);
        thread->ring[head] = profd_stamp_(PROFD_STAMP_END_);
        __atomic_store_n(&thread->head, head + 1, __ATOMIC_RELEASE);
    } else {
        (profd_end)();
    }
}

PROFD_INLINE_ void profd_begin_literal_(profd_name_t *cache, const char *category, const char *name)
{
    profd_name_t handle = PROFD_READ_(*cache);
    if (profd_try_begin_(handle, handle != 0))
        return;
    if (handle == 0) {
        handle = profd_name(category, name);
        __atomic_store_n(cache, handle, __ATOMIC_RELEASE);
    }
    (profd_begin)(handle);
}

PROFD_INLINE_ uint64_t profd_key_byte_(const char *key, uint32_t size, uint32_t at)
{
    return at < size ? (uint64_t)(unsigned char)key[at] << at % 8 * 8 : 0;
}

/* Byte by byte, as GCC would take a memcpy through the stack. */
PROFD_INLINE_ uint64_t profd_key_word_(const char *key, uint32_t size, uint32_t at)
{
    return profd_key_byte_(key, size, at) | profd_key_byte_(key, size, at + 1) |
           profd_key_byte_(key, size, at + 2) | profd_key_byte_(key, size, at + 3) |
           profd_key_byte_(key, size, at + 4) | profd_key_byte_(key, size, at + 5) |
           profd_key_byte_(key, size, at + 6) | profd_key_byte_(key, size, at + 7);
}

/* A short key that the compiler knows becomes constants in the caller's code. 0 if it is the
 * library's to do. */
PROFD_INLINE_ int profd_try_number_(const char *key, uint64_t is_double, uint64_t bits)
{
    struct profd_thread *thread = profd_thread_v1;
#if defined(__x86_64__) && defined(__OPTIMIZE__)
    const char *text = key ? key : "(null)";
    uint64_t length = __builtin_strlen(text);
    if (__builtin_constant_p(length) && length <= PROFD_NUMBER_KEY_SIZE_) {
        uint32_t size = (uint32_t)length;
        uint32_t head = thread->head;
        uint32_t end = head + 2 + (size + 7) / 8;
        if (__builtin_expect(end < PROFD_READ_(thread->head_limit) && thread->depth > 0, 1)) {
            uint64_t *place = thread->ring + head;
            place[0] = (uint64_t)size << 8 | is_double << PROFD_STAMP_SHIFT_ | PROFD_STAMP_NUMBER_;
            place[1] = bits;
            if (size > 0)
                place[2] = profd_key_word_(text, size, 0);
            if (size > 8)
                place[3] = profd_key_word_(text, size, 8);
            if (size > 16)
                place[4] = profd_key_word_(text, size, 16);
            __atomic_store_n(&thread->head, end, __ATOMIC_RELEASE);
            return 1;
        }
    }
#else
    (void)key;
    (void)is_double;
    (void)bits;
#endif
    return PROFD_READ_(thread->inline_limit) != 0;
}

PROFD_INLINE_ void profd_arg_int_inline_(const char *key, int64_t value)
{
    if (!profd_try_number_(key, 0, (uint64_t)value))
        (profd_arg_int)(key, value);
}

PROFD_INLINE_ void profd_arg_double_inline_(const char *key, double value)
{
    uint64_t bits = 0;
    __builtin_memcpy(&bits, &value, sizeof bits);
    if (!profd_try_number_(key, 1, bits))
        (profd_arg_double)(key, value);
}

PROFD_INLINE_ void profd_end_scope_(const char *scope)
{
    (void)scope;
    profd_end_inline_();
}

#define profd_begin(name) profd_begin_inline_(name)
#define profd_end() profd_end_inline_()
#define profd_arg_int(...) profd_arg_int_inline_(__VA_ARGS__)
#define profd_arg_double(...) profd_arg_double_inline_(__VA_ARGS__)

#define PROFD_JOIN_(first, second) first##second
#define PROFD_UNIQUE_(prefix, number) PROFD_JOIN_(prefix, number)

/* The macros take string literals only: anything else cannot be joined to "". */
#define PROFD_BEGIN(category, name)                                                                \
    __extension__({                                                                                \
        static profd_name_t profd_handle_;                                                         \
        profd_begin_literal_(&profd_handle_, "" category "", "" name "");                          \
    })

#define PROFD_END() profd_end_inline_()

/* A span from here to the end of the block, however the block is left. */
#define PROFD_SCOPE(category, name)                                                                \
    __attribute__((cleanup(profd_end_scope_), unused)) const char PROFD_UNIQUE_(                   \
        profd_scope_, __COUNTER__) = (PROFD_BEGIN(category, name), 0)

#else /* PROFD_DISABLE */

/* Arguments are still evaluated, so a program does the same with and without profd. */
#define PROFD_NOTHING_(function, parameters, uses)                                                 \
    PROFD_INLINE_ void function parameters                                                         \
    {                                                                                              \
        uses;                                                                                      \
    }

/* clang-format off */
PROFD_NOTHING_(profd_begin, (profd_name_t a), (void)a)
PROFD_NOTHING_(profd_end, (void), (void)0)
PROFD_NOTHING_(profd_begin_text, (const char *a, const char *b), ((void)a, (void)b))
PROFD_NOTHING_(profd_instant, (profd_name_t a), (void)a)
PROFD_NOTHING_(profd_counter, (profd_name_t a, double b), ((void)a, (void)b))
PROFD_NOTHING_(profd_arg_int, (const char *a, int64_t b), ((void)a, (void)b))
PROFD_NOTHING_(profd_arg_double, (const char *a, double b), ((void)a, (void)b))
PROFD_NOTHING_(profd_arg_string, (const char *a, const char *b), ((void)a, (void)b))
PROFD_NOTHING_(profd_arg_next, (void), (void)0)
PROFD_NOTHING_(profd_async_begin, (profd_name_t a, uint64_t b), ((void)a, (void)b))
PROFD_NOTHING_(profd_async_end, (profd_name_t a, uint64_t b), ((void)a, (void)b))
PROFD_NOTHING_(profd_flow_out, (uint64_t a), (void)a)
PROFD_NOTHING_(profd_flow_in, (uint64_t a), (void)a)
PROFD_NOTHING_(profd_alloc, (const char *a, const void *b, uint64_t c), ((void)a, (void)b, (void)c))
PROFD_NOTHING_(profd_free, (const char *a, const void *b), ((void)a, (void)b))
PROFD_NOTHING_(profd_step, (int64_t a), (void)a)
PROFD_NOTHING_(profd_step_end, (void), (void)0)
PROFD_NOTHING_(profd_error, (const char *a), (void)a)
/* clang-format on */

PROFD_INLINE_ profd_name_t profd_name(const char *category, const char *name)
{
    (void)category;
    (void)name;
    return 0;
}

PROFD_INLINE_ int profd_flush(int timeout_ms)
{
    (void)timeout_ms;
    return -ENOTCONN;
}

#define PROFD_BEGIN(category, name) ((void)("" category ""), (void)("" name ""))
#define PROFD_END() ((void)0)
#define PROFD_SCOPE(category, name) PROFD_BEGIN(category, name)

#endif /* PROFD_DISABLE */

#ifdef __cplusplus
}
#endif

#endif /* PROFD_H */

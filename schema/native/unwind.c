#include "schema/native/unwind.h"

#include "schema/native/frame_rules.h"
#include "schema/native/machines.h"

enum {
    /* What a function may have pushed for its call, beyond its own frame. */
    ROOM_FOR_ARGUMENTS = 64,
    MOST_GUESSES = 64,
};

struct walk {
    struct symbols *symbols;
    const struct native_dump *dump;
    const struct machine *machine;
    struct registers registers;
    uint64_t instruction;
    bool is_after_call;
};

enum step {
    STEP_TAKEN,
    STEP_NEEDS_FRAME_POINTER,
    STEP_ENDED,
};

/* What the search for a frame's base needs to know of its function. */
struct function {
    uint64_t start;
    uint64_t return_depth; /* below the base, like the next */
    uint64_t least_size;
    bool has_fixed_size;
};

static uint64_t stack_pointer_of(const struct walk *walk)
{
    return walk->registers.values[walk->machine->stack_pointer];
}

static struct native_frame locate(const struct walk *walk, uint64_t word, struct code_file *code)
{
    struct native_frame frame = {native_dump_file(walk->dump, word), word & CODE_OFFSET_MASK};
    frame.is_readable =
        frame.file && code_file_open(code, walk->symbols, frame.file->path, frame.file->identity);
    if (frame.is_readable)
        frame.address = code_file_address(code, frame.address);
    return frame;
}

/* A return address may belong to the next line, or even to the next function. */
static struct native_frame locate_frame(const struct walk *walk, struct code_file *code)
{
    return locate(walk, walk->instruction - walk->is_after_call, code);
}

/* No call comes before a file's first byte, and one less than that would be in no file. */
static bool is_in_file(const struct walk *walk)
{
    return native_dump_file(walk->dump, walk->instruction) &&
           (walk->instruction & CODE_OFFSET_MASK) >= walk->is_after_call;
}

/* A function's own start has saved nothing but the return address yet. */
static bool is_piece(const struct code_file *code, uint64_t address)
{
    CLEANUP(frame_rules_free) struct frame_rules rules = {0};
    if (!frame_rules_find(&rules, code, code_file_function(code, address).start))
        return false;
    for (int number = 0; number < REGISTER_COUNT; number++) {
        if (number != rules.return_register && frame_rules_depth_of(&rules, number) > 0)
            return true;
    }
    return false;
}

/* With a `base` of 0, the registers must tell it. */
static enum step step_out(struct walk *walk, uint64_t base, enum unwinding_end *end)
{
    struct code_file code;
    struct native_frame frame = locate_frame(walk, &code);
    CLEANUP(frame_rules_free) struct frame_rules rules = {0};
    bool is_of_file = frame.file && frame.file->path[0] == '/';
    *end = is_of_file && !frame.is_readable ? UNWOUND_TO_OTHER_FILE : UNWOUND_TO_UNKNOWN_CALLER;
    if (!frame.is_readable || !frame_rules_find(&rules, &code, frame.address))
        return STEP_ENDED;
    /* Of the innermost frame on aarch64, that only says that the register has the address. */
    if (walk->is_after_call && frame_rules_have_no_caller(&rules)) {
        *end = UNWOUND_WHOLLY;
        return STEP_ENDED;
    }
    base = base ? base : frame_rules_base(&rules, walk->dump, &walk->registers);
    if (base == 0)
        return STEP_NEEDS_FRAME_POINTER;
    if (base <= stack_pointer_of(walk))
        return STEP_ENDED;
    walk->registers = frame_rules_restore(&rules, walk->dump, &walk->registers, base);
    walk->registers.values[walk->machine->stack_pointer] = base;
    walk->instruction = walk->registers.values[rules.return_register];
    walk->registers.values[rules.return_register] = 0;
    walk->is_after_call = !rules.is_signal;
    return is_in_file(walk) ? STEP_TAKEN : STEP_ENDED;
}

/* ---- Without the frame pointer ----
 *
 * The kernel does not tell it, so it is unknown until a frame has saved it. Calls that have long
 * returned leave their addresses on the stack too, so one is believed only on evidence. */

static struct function inspect_function(const struct walk *walk)
{
    struct code_file code;
    uint64_t address = locate_frame(walk, &code).address;
    CLEANUP(frame_rules_free) struct frame_rules rules = {0};
    if (!frame_rules_find(&rules, &code, address))
        return (struct function){0};
    struct code_range range = code_file_function(&code, address);
    struct function function = {range.start, frame_rules_depth_of(&rules, rules.return_register)};
    for (int number = 0; number < REGISTER_COUNT; number++)
        function.least_size = MAX(function.least_size, frame_rules_depth_of(&rules, number));
    struct text bytes = code_file_bytes(&code, range.start);
    bytes.size = MIN(bytes.size, range.end - range.start);
    int64_t locals = walk->machine->room_for_locals(bytes);
    function.has_fixed_size = locals >= 0;
    function.least_size += (uint64_t)MAX(locals, 0);
    return function;
}

enum evidence {
    NO_CALL,
    CALLS_ANOTHER, /* which may have jumped here */
    CALLS_UNKNOWN,
    CALLS_IT,
};

static enum evidence weigh(const struct walk *walk, const struct function *function, uint64_t word)
{
    const size_t call_size = 8;
    struct code_file code;
    struct native_frame caller = locate(walk, word, &code);
    struct text bytes =
        caller.is_readable ? code_file_bytes(&code, caller.address - call_size) : text_of("");
    if (bytes.size < call_size)
        return caller.file && !caller.is_readable ? CALLS_UNKNOWN : NO_CALL;
    struct call call = walk->machine->call_before((const uint8_t *)bytes.data);
    uint64_t target = caller.address + (uint64_t)call.distance;
    if (!call.is_direct)
        return call.is_call ? CALLS_UNKNOWN : NO_CALL;
    if (target == function->start && caller.file == native_dump_file(walk->dump, walk->instruction))
        return CALLS_IT;
    return walk->machine->is_stub(code_file_bytes(&code, target)) ? CALLS_UNKNOWN : CALLS_ANOTHER;
}

static bool leads_to_first_frame(struct walk walk, uint64_t base)
{
    enum unwinding_end end = UNWOUND_TO_UNKNOWN_CALLER;
    while (step_out(&walk, base, &end) == STEP_TAKEN)
        base = 0;
    return end == UNWOUND_WHOLLY;
}

/* The place where the prologue puts the return address needs only a call. Any other also needs
 * frames that lead from it to the thread's start, and a call of this very function unless it is
 * right beside that place. */
static uint64_t search_for_base(const struct walk *walk)
{
    struct function function = inspect_function(walk);
    if (function.return_depth == 0)
        return 0;
    const struct native_dump *dump = walk->dump;
    uint64_t expected = stack_pointer_of(walk) + function.least_size - function.return_depth;
    size_t guesses = 0;
    for (size_t index = native_dump_find(dump, expected);
         index < dump->word_count && guesses < MOST_GUESSES; index++) {
        struct stack_word word = dump->words[index];
        uint64_t base = word.address + function.return_depth;
        enum evidence evidence = weigh(walk, &function, word.value);
        bool is_near = function.has_fixed_size && word.address - expected <= ROOM_FOR_ARGUMENTS;
        if (evidence != NO_CALL && is_near && word.address == expected)
            return base;
        if (evidence < (is_near ? CALLS_UNKNOWN : CALLS_IT))
            continue;
        guesses++;
        if (leads_to_first_frame(*walk, base))
            return base;
    }
    return 0;
}

void unwind(struct symbols *symbols, const struct native_dump *dump, struct unwound *unwound)
{
    struct walk walk = {symbols, dump, dump->machine ? machine_named(dump->machine) : NULL,
                        .instruction = dump->instruction};
    unwound->count = 0;
    unwound->end = UNWOUND_TO_UNKNOWN_CALLER;
    if (!walk.machine || !is_in_file(&walk))
        return;
    walk.registers.values[walk.machine->stack_pointer] = dump->stack_pointer;
    for (enum step step = STEP_TAKEN; step == STEP_TAKEN && unwound->count < MAX_NATIVE_FRAMES;) {
        struct code_file code;
        struct native_frame *frame = &unwound->frames[unwound->count++];
        *frame = locate_frame(&walk, &code);
        frame->is_piece = frame->is_readable && is_piece(&code, frame->address);
        step = step_out(&walk, 0, &unwound->end);
        uint64_t base = step == STEP_NEEDS_FRAME_POINTER ? search_for_base(&walk) : 0;
        if (base != 0)
            step = step_out(&walk, base, &unwound->end);
    }
}

/*
 * One gathering copies a thread's inner frames several times, and its outer frames after the first
 * time and before the last. If the same chain is in copies that follow each other, it stood whole
 * at an instant between them. The inner copies are tens of nanoseconds apart, so even a short call
 * can be caught. Every other copy is made backwards, or else a loop that keeps time with the copies
 * could show each of them the same mixture.
 *
 * Some calls are quicker than the copies. To drop those samples, or to wait for a better moment,
 * would take their share from their callers too. So a chain may be just the part that stood still.
 *
 * A gathering holds only the places where frames were lately. A walk that leaves those goes on
 * with plain reads, and only serves to learn the new places.
 */
#include "client/stacks/python_chain.h"

enum {
    OWNED_BY_LOOP = 3, /* and above: from 3.12 on, each call of the loop has a frame of no code */
    REFERENCE_TAGS = 3,
    INNER_FRAMES = 6, /* at the first attempt, and so many more at each later one: */
    MORE_INNER_FRAMES = 3,
    MAX_INNER_FRAMES = 64,
    ROOM_FOR_CALLS = 256, /* from 3.11 on, a callee's frame follows its caller's */
    KEPT_INNERMOST = MAX_STACK_DEPTH / 2,
    KEPT_OUTERMOST = MAX_STACK_DEPTH - KEPT_INNERMOST - 1,
    MAX_STEPS = 2 * MAX_STACK_DEPTH + 2,
    MAX_DEEP_STEPS = 1 << 18,
    SPARE_RANGES = 12,
};

struct frame {
    struct python_link link;
    uintptr_t address;
    uintptr_t previous;
    bool has_code;
    bool is_executing; /* false for one that has returned, but also for some that have not */
};

struct walk {
    uintptr_t loop; /* where the address of the innermost frame is, if not in the thread */
    struct frame frames[MAX_STEPS];
    size_t count;
    uintptr_t rest; /* the next frame of a stack that is too deep */
};

struct python_walker {
    struct python_target *target;
    size_t allowance;
    struct walk walk;
    struct python_chain chain;
    struct python_link outermost[KEPT_OUTERMOST];
};

/* One copy of each watch. A walk that strays from them reads the memory as it is now. */
struct view {
    struct python_target *target;
    struct python_trail *trail;
    struct watch_copy inner;
    struct watch_copy outer;
    bool may_stray;
};

struct python_walker *python_walker_new(struct python_target *target)
{
    struct python_walker *walker = calloc(1, sizeof *walker);
    if (walker)
        walker->target = target;
    return walker;
}

void python_walker_allow(struct python_walker *walker, size_t frames)
{
    walker->allowance = frames;
}

bool python_walker_is_spent(const struct python_walker *walker)
{
    return walker->allowance == 0;
}

void python_trail_free(struct python_trail *trail)
{
    free(trail->inner.ranges);
    free(trail->outer.ranges);
}

static const char *look(const struct view *view, uintptr_t address, size_t size)
{
    const char *bytes = python_watch_find(&view->trail->inner, view->inner, address, size);
    if (!bytes)
        bytes = python_watch_find(&view->trail->outer, view->outer, address, size);
    return !bytes && view->may_stray ? python_memory_peek(&view->target->memory, address, size)
                                     : bytes;
}

static bool look_at_top(const struct view *view, uintptr_t thread, uintptr_t *loop, uintptr_t *top)
{
    const struct python_target *target = view->target;
    const char *word = look(view, thread + target->at.thread_top, sizeof *top);
    *loop = 0;
    if (word && (target->minor == 11 || target->minor == 12)) {
        *loop = word_at(word, 0) + target->at.loop_frame;
        word = look(view, *loop, sizeof *top);
    }
    *top = word ? word_at(word, 0) : 0;
    return word != NULL;
}

static bool look_at_frame(const struct view *view, uintptr_t address, struct frame *frame)
{
    const struct python_layout *at = &view->target->at;
    int minor = view->target->minor;
    const char *bytes = address % sizeof(uintptr_t) ? NULL : look(view, address, at->frame_size);
    if (!bytes)
        return false;
    *frame = (struct frame){
        .link.code = word_at(bytes, at->frame_code) & ~(uintptr_t)REFERENCE_TAGS,
        .link.instruction = minor == 10 ? int_at(bytes, at->frame_instruction)
                                        : (intptr_t)word_at(bytes, at->frame_instruction),
        .link.copy = at->frame_copy ? (uint32_t)int_at(bytes, at->frame_copy) : 0,
        .link.is_entry = minor == 10 || (minor == 11 && bytes[at->frame_is_entry]),
        .address = address,
        .previous = word_at(bytes, at->frame_previous),
        .has_code = minor < 12 || bytes[at->frame_owner] < OWNED_BY_LOOP,
        .is_executing = minor == 10  ? bytes[at->frame_state] == 0
                        : minor < 14 ? int_at(bytes, at->frame_state) == -1
                                     : true, /* 3.14 forgets the code of a frame that returns */
    };
    return !frame->has_code || is_plausible_address(frame->link.code);
}

/* The outermost frame is one that C called. */
static bool can_be_outermost(const struct frame *frame)
{
    return frame->link.is_entry || !frame->has_code;
}

static bool walk_from_top(const struct view *view, uintptr_t thread, struct walk *walk)
{
    walk->count = 0;
    if (!look_at_top(view, thread, &walk->loop, &walk->rest))
        return false;
    for (size_t with_code = 0; walk->rest && walk->count < MAX_STEPS; walk->count++) {
        struct frame *frame = &walk->frames[walk->count];
        if (!look_at_frame(view, walk->rest, frame))
            return false;
        with_code += frame->has_code;
        if (with_code > MAX_STACK_DEPTH)
            return true;
        walk->rest = frame->previous;
    }
    return walk->count == 0 || (!walk->rest && can_be_outermost(&walk->frames[walk->count - 1]));
}

static bool has_same_frame(const struct view *view, const struct frame *first, bool may_advance)
{
    struct frame again;
    return look_at_frame(view, first->address, &again) && again.previous == first->previous &&
           again.has_code == first->has_code && again.link.code == first->link.code &&
           (may_advance || again.link.instruction == first->link.instruction);
}

/* The innermost frame may have gone on to another instruction. */
static bool has_same_walk(const struct view *view, uintptr_t thread, const struct walk *walk)
{
    uintptr_t loop = 0;
    uintptr_t top = 0;
    if (!look_at_top(view, thread, &loop, &top) || loop != walk->loop ||
        top != (walk->count > 0 ? walk->frames[0].address : 0))
        return false;
    for (size_t index = 0; index < walk->count; index++)
        if (!has_same_frame(view, &walk->frames[index], index == 0))
            return false;
    return true;
}

static size_t size_with_room(const struct python_target *target, const struct frame *frame)
{
    size_t size = target->at.frame_size;
    size_t left_in_block = MEMORY_BLOCK_SIZE - frame->address % MEMORY_BLOCK_SIZE;
    if (target->minor == 10 || !frame->has_code)
        return size;
    return CLAMP(size + ROOM_FOR_CALLS, size, MAX(left_in_block, size));
}

static void forget_if_cluttered(const struct python_target *target, struct python_watch *watch,
                                size_t frame_count)
{
    size_t most = frame_count + SPARE_RANGES;
    if (watch->count > most || watch->size > most * (target->at.frame_size + ROOM_FOR_CALLS))
        python_watch_clear(watch);
}

static void watch(struct python_watch *watch, uintptr_t address, size_t size, size_t wanted)
{
    if (!python_watch_search(watch, address, size))
        python_watch_add(watch, address, wanted);
}

static void learn(const struct python_target *target, struct python_trail *trail, uintptr_t thread,
                  const struct walk *walk, size_t inner_frames)
{
    size_t size = target->at.frame_size;
    forget_if_cluttered(target, &trail->inner, inner_frames);
    forget_if_cluttered(target, &trail->outer, walk->count);
    watch(&trail->inner, thread + target->at.thread_top, sizeof(uintptr_t), sizeof(uintptr_t));
    watch(&trail->inner, walk->loop, sizeof(uintptr_t), sizeof(uintptr_t));
    for (size_t index = 0; index < walk->count; index++) {
        const struct frame *frame = &walk->frames[index];
        if (index < inner_frames)
            watch(&trail->inner, frame->address, size,
                  index == 0 ? size_with_room(target, frame) : size);
        else if (!python_watch_search(&trail->inner, frame->address, size))
            watch(&trail->outer, frame->address, size, size);
    }
    watch(&trail->outer, walk->rest, size, size);
    watch(&trail->outer, thread + target->at.thread_pthread, sizeof(uintptr_t), sizeof(uintptr_t));
    watch(&trail->outer, thread + target->at.thread_identity, sizeof(uintptr_t), sizeof(uintptr_t));
}

struct gathering {
    struct python_target *target;
    struct python_trail *trail;
    size_t rounds;   /* copies of the inner frames */
    size_t agreeing; /* so many in a row must show the same chain */
    const char *bytes;
};

static struct gathering gather(struct python_target *target, struct python_trail *trail,
                               bool is_running)
{
    struct gathering gathering = {target, trail, 2, 2};
    /* Another process's copies are far apart, so a loop can come round between two of them. */
    if (target->memory.pid != 0)
        gathering = (struct gathering){target, trail, 24, 10};
    else if (is_running)
        gathering = (struct gathering){target, trail, 10, 3};
    for (size_t round = 0; round < gathering.rounds; round++) {
        if (round == gathering.rounds - 1)
            python_watch_plan(&trail->outer, &target->memory, false);
        python_watch_plan(&trail->inner, &target->memory, round % 2);
        if (round == 0)
            python_watch_plan(&trail->outer, &target->memory, false);
    }
    gathering.bytes = python_memory_gather(&target->memory);
    if (!gathering.bytes) {
        python_watch_clear(&trail->inner);
        python_watch_clear(&trail->outer);
    }
    return gathering;
}

static struct view view_of(const struct gathering *gathering, size_t round, bool is_later)
{
    struct python_trail *trail = gathering->trail;
    struct view view = {gathering->target, trail};
    if (gathering->bytes) {
        size_t last = gathering->rounds - 1;
        size_t outer_before = (size_t)(round > 0) + (round == last);
        const char *inner = gathering->bytes + round * trail->inner.size;
        view.inner = (struct watch_copy){inner + outer_before * trail->outer.size, round % 2};
        view.outer.bytes =
            gathering->bytes +
            (is_later ? last * trail->inner.size + trail->outer.size : trail->inner.size);
    }
    return view;
}

static bool stays_throughout(const struct gathering *gathering, const struct frame *frame,
                             bool may_advance)
{
    for (size_t round = 0; round < gathering->rounds; round++) {
        struct view view = view_of(gathering, round, round > 0);
        if (!has_same_frame(&view, frame, may_advance))
            return false;
    }
    return true;
}

/* The outermost of the inner frames. */
static const struct frame *anchor_of(const struct gathering *gathering, const struct walk *walk)
{
    const struct frame *anchor = NULL;
    for (const struct frame *frame = walk->frames; frame < walk->frames + walk->count; frame++) {
        if (!python_watch_search(&gathering->trail->inner, frame->address,
                                 gathering->target->at.frame_size))
            break;
        anchor = frame->has_code ? frame : anchor;
    }
    return anchor;
}

/* In 3.10, a frame that has returned is kept as it was, with its link to the caller. */
static bool stays_in_a_call(const struct gathering *gathering, const struct frame *frame)
{
    return (gathering->target->minor > 10 || frame->is_executing) &&
           stays_throughout(gathering, frame, false);
}

/* The copies of the outer frames are far apart, so the thread could have left and come back between
 * them. It has not if the anchor stayed all the while. */
static bool is_anchored(const struct gathering *gathering, const struct walk *walk)
{
    const struct frame *anchor = anchor_of(gathering, walk);
    const struct frame *end = walk->frames + walk->count;
    for (const struct frame *frame = anchor ? anchor + 1 : walk->frames; frame < end; frame++)
        if (frame->has_code)
            return anchor && stays_in_a_call(gathering, anchor);
    return true;
}

static uintptr_t root_of(const struct walk *walk)
{
    return walk->count > 0 && !walk->rest ? walk->frames[walk->count - 1].address : 0;
}

/* A frame that may have returned counts only if nothing moves at all. So does a new
 * outermost frame, as a generator that has just yielded looks like one. */
static bool is_confirmed(const struct gathering *gathering, size_t first, uintptr_t thread,
                         const struct walk *walk)
{
    bool is_executing = walk->count == 0 || walk->frames[0].is_executing;
    for (size_t index = 1; gathering->target->minor == 10 && index < walk->count; index++)
        is_executing &= walk->frames[index].is_executing;
    bool has_old_root = walk->rest || root_of(walk) == gathering->trail->root;
    if (walk->count == 1 && !is_executing && !has_old_root)
        return false;
    size_t end = first + (is_executing && has_old_root ? gathering->agreeing : gathering->rounds);
    for (size_t round = first + 1; round < end; round++) {
        struct view later = view_of(gathering, round, true);
        if (round == gathering->rounds || !has_same_walk(&later, thread, walk))
            return false;
    }
    return is_anchored(gathering, walk);
}

/* Cuts the walk down to the outer frames that stayed all the while, with the anchor. */
static bool keep_what_stayed(const struct gathering *gathering, struct walk *walk)
{
    const struct frame *anchor = anchor_of(gathering, walk);
    size_t first = walk->count;
    while (anchor && first > 0 && stays_in_a_call(gathering, &walk->frames[first - 1]))
        first--;
    if (!anchor || first == 0 || &walk->frames[first] > anchor)
        return false;
    if (first > 1 && stays_throughout(gathering, &walk->frames[first - 1], true))
        first--;
    walk->count -= first;
    memmove(walk->frames, walk->frames + first, walk->count * sizeof *walk->frames);
    return true;
}

/* Since the census, a new thread may have taken the state over, or its address. */
static bool has_same_owner(const struct gathering *gathering, const struct python_state *state)
{
    const struct python_layout *at = &gathering->target->at;
    struct view last = view_of(gathering, gathering->rounds - 1, true);
    last.may_stray = true;
    const char *word = look(&last, state->address + at->thread_pthread, sizeof(uintptr_t));
    if (!word || word_at(word, 0) != state->pthread)
        return false;
    word = look(&last, state->address + at->thread_identity, sizeof(uintptr_t));
    return word && word_at(word, 0) == state->identity;
}

static bool walk_in(struct python_walker *walker, const struct view *view, uintptr_t thread)
{
    bool is_whole = walk_from_top(view, thread, &walker->walk);
    walker->allowance -= MIN(walker->allowance, walker->walk.count);
    return is_whole;
}

static bool find_walk(struct python_walker *walker, const struct gathering *gathering,
                      uintptr_t thread)
{
    for (size_t round = 0; round + gathering->agreeing <= gathering->rounds; round++) {
        struct view view = view_of(gathering, round, false);
        if (walk_in(walker, &view, thread) && is_confirmed(gathering, round, thread, &walker->walk))
            return true;
    }
    return false;
}

/* The walk comes from a copy that has others on both sides, to show that its callers stayed. */
static bool find_outer_walk(struct python_walker *walker, const struct gathering *gathering,
                            uintptr_t thread)
{
    for (size_t round = 1; round + 1 < gathering->rounds; round++) {
        struct view view = view_of(gathering, round, false);
        if (walk_in(walker, &view, thread) && keep_what_stayed(gathering, &walker->walk))
            return true;
    }
    return false;
}

/* Past the innermost, links go round a ring, which ends up with the outermost. */
static struct python_link *link_at(struct python_walker *walker, size_t depth)
{
    return depth < KEPT_INNERMOST ? &walker->chain.links[depth]
                                  : &walker->outermost[(depth - KEPT_INNERMOST) % KEPT_OUTERMOST];
}

static uint64_t keep_outermost(struct python_walker *walker, size_t depth)
{
    uint64_t hash = 0;
    size_t left_out = depth - MIN(depth, KEPT_INNERMOST + KEPT_OUTERMOST);
    walker->chain.count = MIN(depth, KEPT_INNERMOST);
    walker->chain.gap_at = left_out > 0 ? KEPT_INNERMOST : 0; /* short calls may have made room */
    for (size_t index = KEPT_INNERMOST + left_out; index < depth; index++) {
        const struct python_link *link = link_at(walker, index);
        hash = (hash ^ link->code) * 0x9e3779b97f4a7c15U + (uint64_t)link->instruction;
        walker->chain.links[walker->chain.count++] = *link;
    }
    return hash;
}

/* The rest of a deep stack is too large to copy at one instant. Its far end counts if it is the
 * same as it was before that instant. */
static bool walk_to_deep_end(struct python_walker *walker, struct python_trail *trail)
{
    struct python_chain *chain = &walker->chain;
    for (size_t index = KEPT_INNERMOST; index < chain->count; index++)
        *link_at(walker, index) = chain->links[index];
    size_t depth = chain->count;
    chain->count = chain->gap_at = MIN(depth, KEPT_INNERMOST);
    struct view now = {walker->target, trail, .may_stray = true};
    struct frame frame = {.previous = walker->walk.rest};
    uintptr_t milestone = 0; /* a cycle comes back to it */
    for (size_t step = 1; frame.previous; step++) {
        if (step > MAX_DEEP_STEPS || walker->allowance == 0)
            return true;
        walker->allowance--;
        if (frame.previous == milestone || !look_at_frame(&now, frame.previous, &frame))
            return false;
        if ((step & (step - 1)) == 0)
            milestone = frame.address;
        if (frame.has_code)
            *link_at(walker, depth++) = frame.link;
        else
            link_at(walker, depth - 1)->is_entry = true;
    }
    uint64_t before = trail->deep_end;
    trail->deep_end = keep_outermost(walker, depth);
    return can_be_outermost(&frame) && trail->deep_end == before;
}

static bool make_chain(struct python_walker *walker, struct python_trail *trail)
{
    struct python_chain *chain = &walker->chain;
    for (size_t index = 0; index < walker->walk.count; index++) {
        const struct frame *frame = &walker->walk.frames[index];
        if (frame->has_code)
            chain->links[chain->count++] = frame->link;
        else if (chain->count > 0)
            chain->links[chain->count - 1].is_entry = true;
    }
    if (chain->count == 0)
        return !walker->walk.rest && !chain->has_short_calls;
    return !walker->walk.rest || walk_to_deep_end(walker, trail);
}

const struct python_chain *python_chain_read(struct python_walker *walker,
                                             const struct python_state *state,
                                             struct python_trail *trail, size_t attempt,
                                             bool takes_short_calls)
{
    struct python_chain *chain = &walker->chain;
    chain->count = chain->gap_at = 0;
    chain->has_short_calls = false;
    struct gathering gathering = gather(walker->target, trail, state->may_run || attempt > 0);
    if (!has_same_owner(&gathering, state))
        return chain;
    bool is_caught = find_walk(walker, &gathering, state->address);
    chain->has_short_calls =
        !is_caught && takes_short_calls && find_outer_walk(walker, &gathering, state->address);
    bool is_made = (is_caught || chain->has_short_calls) && make_chain(walker, trail);
    if (is_caught) {
        trail->root = root_of(&walker->walk);
    } else {
        struct view view = view_of(&gathering, 0, false);
        view.may_stray = true;
        walk_in(walker, &view, state->address);
    }
    learn(walker->target, trail, state->address, &walker->walk,
          MIN(INNER_FRAMES + MORE_INNER_FRAMES * attempt, MAX_INNER_FRAMES));
    return is_made ? chain : NULL;
}

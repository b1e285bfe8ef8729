#include "schema/native/machines.h"

#include "proto/wire/native_text.h"

static int32_t read_int32(const void *bytes)
{
    int32_t value = 0;
    memcpy(&value, bytes, sizeof value);
    return value;
}

static bool begins_with(struct text code, const char *bytes)
{
    return code.size >= strlen(bytes) && memcmp(code.data, bytes, strlen(bytes)) == 0;
}

static struct text skip(struct text code, size_t size)
{
    size = MIN(size, code.size);
    return (struct text){code.data + size, code.size - size};
}

/* ---- x86-64 ---- */

#define X86_BRANCH_TARGET "\xf3\x0f\x1e\xfa"
#define X86_SET_FRAME_POINTER "\x48\x89\xe5"
#define X86_SUBTRACT_BYTE_FROM_SP "\x48\x83\xec"
#define X86_SUBTRACT_INT_FROM_SP "\x48\x81\xec"
#define X86_ADD_MINUS_128_TO_SP "\x48\x83\xc4\x80"
#define X86_ALIGN_SP_BYTE "\x48\x83\xe4"
#define X86_ALIGN_SP_INT "\x48\x81\xe4"

enum {
    X86_PROLOGUE_SIZE = 96
};

/* The size of `call *operand`, given the two bytes after its opcode; 0 if it is something else. */
static size_t x86_indirect_call_size(uint8_t operand, uint8_t index)
{
    unsigned mode = operand >> 6;
    bool has_index = mode != 3 && (operand & 7) == 4;
    bool has_address = mode == 0 && ((has_index ? index : operand) & 7) == 5;
    size_t displacement = mode == 1 ? 1 : mode == 2 || has_address ? 4 : 0;
    return (operand >> 3 & 7) == 2 ? 2 + (size_t)has_index + displacement : 0;
}

static struct call x86_call_before(const uint8_t bytes[8])
{
    if (bytes[3] == 0xe8)
        return (struct call){true, true, read_int32(bytes + 4)};
    for (size_t size = 2; size <= 7; size++) {
        const uint8_t *call = bytes + 8 - size;
        if (call[0] == 0xff && x86_indirect_call_size(call[1], size > 2 ? call[2] : 0) == size)
            return (struct call){.is_call = true};
    }
    return (struct call){0};
}

static bool x86_is_stub(struct text code)
{
    code = skip(code, begins_with(code, X86_BRANCH_TARGET) ? strlen(X86_BRANCH_TARGET) : 0);
    return begins_with(code, "\xff\x25") || begins_with(code, "\xf2\xff\x25");
}

/* By subtracting a register, as alloca does, or by aligning it. */
static bool x86_varies_stack_pointer(struct text code)
{
    const uint8_t *bytes = (const uint8_t *)code.data;
    return begins_with(code, X86_ALIGN_SP_BYTE) || begins_with(code, X86_ALIGN_SP_INT) ||
           (code.size >= 3 && (bytes[0] & ~4) == 0x48 && bytes[1] == 0x29 &&
            (bytes[2] & 0xc7) == 0xc4);
}

static int64_t x86_room_taken_by(struct text code)
{
    if (code.size >= 4 && begins_with(code, X86_SUBTRACT_BYTE_FROM_SP))
        return MAX((int8_t)code.data[3], 0);
    if (code.size >= 7 && begins_with(code, X86_SUBTRACT_INT_FROM_SP))
        return MAX(read_int32(code.data + 3), 0);
    return begins_with(code, X86_ADD_MINUS_128_TO_SP) ? 128 : 0;
}

static int64_t x86_room_for_locals(struct text function)
{
    /* A large frame is taken a page at a time. */
    const int64_t page_size = 4096;
    const char *set =
        memmem(function.data, function.size, X86_SET_FRAME_POINTER, strlen(X86_SET_FRAME_POINTER));
    if (!set)
        return -1;
    int64_t room = 0;
    struct text body = skip(function, (size_t)(set - function.data));
    for (size_t at = 0; at < body.size; at++) {
        if (x86_varies_stack_pointer(skip(body, at)))
            return -1;
        if (at < X86_PROLOGUE_SIZE && room % page_size == 0)
            room += x86_room_taken_by(skip(body, at));
    }
    return room;
}

/* ---- aarch64 ---- */

#define ARM_BRANCH_TARGET "\x5f\x24\x03\xd5"

static struct call arm_call_before(const uint8_t bytes[8])
{
    uint32_t instruction = (uint32_t)read_int32(bytes + 4);
    if (instruction >> 26 == 0x25)
        return (struct call){true, true, (int32_t)(instruction << 6) / 16 - 4};
    return (struct call){.is_call = (instruction & 0xfffffc1f) == 0xd63f0000};
}

/* It starts with `adrp x16`. */
static bool arm_is_stub(struct text code)
{
    code = skip(code, begins_with(code, ARM_BRANCH_TARGET) ? strlen(ARM_BRANCH_TARGET) : 0);
    return code.size >= 4 && ((uint32_t)read_int32(code.data) & 0x9f00001f) == 0x90000010;
}

/* Nearly every function saves the frame pointer there, so it is seldom unknown. */
static int64_t arm_room_for_locals(struct text function)
{
    (void)function;
    return -1;
}

const struct machine *machine_named(const char *name)
{
    static const struct machine machines[] = {
        {NATIVE_X86_64, 7, x86_call_before, x86_is_stub, x86_room_for_locals},
        {NATIVE_AARCH64, 31, arm_call_before, arm_is_stub, arm_room_for_locals},
    };
    for (size_t index = 0; index < COUNT_OF(machines); index++) {
        if (strcmp(name, machines[index].name) == 0)
            return &machines[index];
    }
    return NULL;
}

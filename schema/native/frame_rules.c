#include "schema/native/frame_rules.h"

#include <dwarf.h>
#include <elfutils/libdwfl.h>

bool frame_rules_find(struct frame_rules *rules, const struct code_file *file, uint64_t address)
{
    *rules = (struct frame_rules){0};
    Dwarf_Addr bias = 0;
    Dwarf_CFI *table = dwfl_module_eh_cfi(file->module, &bias);
    if (!table || dwarf_cfi_addrframe(table, address - bias, &rules->frame) != 0) {
        table = dwfl_module_dwarf_cfi(file->module, &bias);
        if (!table || dwarf_cfi_addrframe(table, address - bias, &rules->frame) != 0)
            return false;
    }
    rules->return_register = dwarf_frame_info(rules->frame, NULL, NULL, &rules->is_signal);
    return rules->return_register >= 0 && rules->return_register < REGISTER_COUNT;
}

void frame_rules_free(struct frame_rules *rules)
{
    free(rules->frame);
    rules->frame = NULL;
}

struct rule {
    Dwarf_Op room[3];
    Dwarf_Op *steps; /* NULL with none of them means that the register has not changed */
    size_t count;
};

static void find_rule(const struct frame_rules *rules, int number, struct rule *rule)
{
    if (dwarf_frame_register(rules->frame, number, rule->room, &rule->steps, &rule->count) != 0)
        *rule = (struct rule){.steps = rule->room};
}

static uint64_t add_if_known(uint64_t value, uint64_t addend)
{
    return value ? value + addend : 0;
}

static uint64_t register_plus(const struct registers *registers, uint64_t number, uint64_t addend)
{
    return number < REGISTER_COUNT ? add_if_known(registers->values[number], addend) : 0;
}

/* Compilers and signal frames need no more of DWARF's expressions than one value and these steps.
 */
static uint64_t evaluate(const struct rule *rule, const struct native_dump *dump,
                         const struct registers *registers, uint64_t base)
{
    uint64_t value = 0;
    for (const Dwarf_Op *step = rule->steps; step < rule->steps + rule->count; step++) {
        if (step->atom == DW_OP_call_frame_cfa)
            value = base;
        else if (step->atom >= DW_OP_breg0 && step->atom <= DW_OP_breg31)
            value = register_plus(registers, step->atom - DW_OP_breg0, step->number);
        else if (step->atom == DW_OP_bregx)
            value = register_plus(registers, step->number, step->number2);
        else if (step->atom == DW_OP_regx)
            value = register_plus(registers, step->number, 0);
        else if (step->atom == DW_OP_plus_uconst)
            value = add_if_known(value, step->number);
        else if (step->atom == DW_OP_deref)
            value = native_dump_word(dump, value);
        else if (step->atom != DW_OP_stack_value)
            return 0;
    }
    return value;
}

uint64_t frame_rules_base(const struct frame_rules *rules, const struct native_dump *dump,
                          const struct registers *registers)
{
    struct rule rule = {0};
    if (dwarf_frame_cfa(rules->frame, &rule.steps, &rule.count) != 0 || rule.count == 0)
        return 0;
    return evaluate(&rule, dump, registers, 0);
}

struct registers frame_rules_restore(const struct frame_rules *rules,
                                     const struct native_dump *dump,
                                     const struct registers *registers, uint64_t base)
{
    struct registers restored = *registers;
    for (int number = 0; number < REGISTER_COUNT; number++) {
        struct rule rule;
        find_rule(rules, number, &rule);
        /* libdw calls some registers lost that every function must keep, such as x86-64's rbx. */
        if (rule.count == 0)
            continue;
        uint8_t last = rule.steps[rule.count - 1].atom;
        uint64_t value = evaluate(&rule, dump, registers, base);
        bool is_address = last != DW_OP_stack_value && last != DW_OP_regx;
        restored.values[number] = is_address ? native_dump_word(dump, value) : value;
    }
    return restored;
}

uint64_t frame_rules_depth_of(const struct frame_rules *rules, int number)
{
    struct rule rule;
    find_rule(rules, number, &rule);
    bool is_plain = rule.count == 2 && rule.steps[0].atom == DW_OP_call_frame_cfa &&
                    rule.steps[1].atom == DW_OP_plus_uconst && (int64_t)rule.steps[1].number < 0;
    return is_plain ? -rule.steps[1].number : 0;
}

bool frame_rules_have_no_caller(const struct frame_rules *rules)
{
    struct rule rule;
    find_rule(rules, rules->return_register, &rule);
    return rule.count == 0 && rule.steps;
}

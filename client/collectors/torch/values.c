#include "client/collectors/torch/values.h"

const struct tensor *undefined_tensor;

/* By c10::ScalarType. Saved models hold these numbers, so PyTorch only ever adds to them. */
static const struct element_type types[] = {
    {"Byte", 1},
    {"Char", 1},
    {"Short", 2},
    {"Int", 4},
    {"Long", 8},
    {"Half", 2},
    [TYPE_FLOAT] = {"Float", 4},
    {"Double", 8},
    {"ComplexHalf", 4},
    {"ComplexFloat", 8},
    {"ComplexDouble", 16},
    {"Bool", 1},
    {"QInt8", 1},
    {"QUInt8", 1},
    {"QInt32", 4},
    {"BFloat16", 2},
    {"QUInt4x2", 1},
    {"QUInt2x4", 1},
    {"Bits1x8", 1},
    {"Bits2x4", 1},
    {"Bits4x2", 1},
    {"Bits8", 1},
    {"Bits16", 2},
    {"Float8_e5m2", 1},
    {"Float8_e4m3fn", 1},
    {"Float8_e5m2fnuz", 1},
    {"Float8_e4m3fnuz", 1},
    {"UInt16", 2},
    {"UInt32", 4},
    {"UInt64", 8},
    {"UInt1", 1},
    {"UInt2", 1},
    {"UInt3", 1},
    {"UInt4", 1},
    {"UInt5", 1},
    {"UInt6", 1},
    {"UInt7", 1},
    {"Int1", 1},
    {"Int2", 1},
    {"Int3", 1},
    {"Int4", 1},
    {"Int5", 1},
    {"Int6", 1},
    {"Int7", 1},
    {"Float8_e8m0fnu", 1},
    {"Float4_e2m1fn_x2", 1},
    {"BComplex32", 4},
    {"Float8_e5m3fnu", 1},
};

const struct element_type *tensor_type(const struct tensor *tensor)
{
    uint16_t number = FIELD_AT(uint16_t, tensor, layout.tensor_type);
    return number < COUNT_OF(types) ? &types[number] : NULL;
}

const char *profd_torch_open_tensors(void)
{
    undefined_tensor = library_symbol("_ZN3c1019UndefinedTensorImpl10_singletonE");
    return undefined_tensor ? NULL : "libc10.so lacks the undefined tensor";
}

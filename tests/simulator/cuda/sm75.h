// kernels-cuda/device/sm75.h, for the CPU. That file says what each name means.
#pragma once

#include "operand_types.h"

void load_matrices(u32 (&words)[4], const u8* row);
void mma_issue(float* d, const u32* a, const u32* b, ElementFormat format);

template <ElementFormat Operands>
DEVICE void mma(float* d, const u32* a, const u32* b) {
    mma_issue(d, a, b, Operands);
}

// AMD's 16 x 16 matrix instructions.
#pragma once

namespace sim {

enum class MatrixUnit { Rdna3, Rdna4, Cdna, CdnaHalfDepth };

// One lane's part in D = A * B + D.
struct MatrixOperands {
    MatrixUnit unit;
    // BF16, or else FP16.
    bool is_bf16;
    bool drops_subnormals;
    const void* a;
    const void* b;
    float* d;
};

void multiply_matrices(MatrixOperands own);

} // namespace sim

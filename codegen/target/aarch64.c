/* AArch64, which under Linux always has NEON. */
#include "codegen/gemm/format.h"
#include "codegen/llvm/instruction_set.h"
#include "codegen/loops/operations.h"
#include "codegen/target/targets.h"

static const bl_gemm_format formats[] = {BL_FMA_FORMATS(6, 64), {0}};

static const bl_target targets[] = {
    {.name = "aarch64",
     .alias = "neon",
     .triple = "aarch64-unknown-linux-gnu",
     .cpu = "generic",
     .features = "+neon",
     .instructions = &bl_aarch64,
     .vector_bytes = 16,
     .vector_registers = 32,
     .formats = formats,
     .caches = {32 << 10, 512 << 10},
     .has_fma = true,
     .has_float16_conversions = true},
    {0},
};

static bool runs_here(const bl_target *target) {
    (void)target;
#if defined(__aarch64__)
    return true;
#else
    return false;
#endif
}

const bl_instruction_set bl_aarch64 = {.targets = targets, .runs_here = runs_here};

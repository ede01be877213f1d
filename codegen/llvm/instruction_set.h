/* All that the code generator does differently for each instruction set. codegen/target/ implements it. */
#ifndef BL_CODEGEN_LLVM_INSTRUCTION_SET_H
#define BL_CODEGEN_LLVM_INSTRUCTION_SET_H

#include "codegen/llvm/emitter.h"

typedef struct bl_instruction_set {
    const bl_target *targets; /* Widest first. The last has no name. */
    bool (*runs_here)(const bl_target *target);
    /* What every CPU has, for code that runs before the test of the CPU. NULL if that is all of a target. */
    const char *baseline_cpu, *baseline_features;
    /* Emits code that returns BL_UNSUPPORTED unless the CPU can run the target, and its extension if asked.
     */
    void (*emit_cpu_test)(bl_emitter *emitter, const bl_target *target, bool with_extension);

    /* The vector itself, which LLVM must compute before any load that follows. It would otherwise begin later
     * work early, and run out of registers. May be NULL. */
    LLVMValueRef (*emit_finished)(const bl_emitter *emitter, LLVMValueRef vector);
    /* value * 2^exponent, on the target's `scaled_lanes`. */
    LLVMValueRef (*emit_scale)(const bl_emitter *emitter, LLVMValueRef value, LLVMValueRef exponent);
} bl_instruction_set;

#endif

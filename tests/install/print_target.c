/* Prints the highest level of x86-64 that the JIT would use. It needs no LLVM, so it starts quickly in an
 * emulator. */
#include <stdio.h>

#include "codegen/target/x86_64_cpuid.h"

int main(void) {
    for (int level = BL_X86_V4; level >= BL_X86_V2; level--)
        if (bl_x86_supports(level))
            return printf("x86-64-v%d\n", level) < 0;
    return puts("none") < 0;
}

/* Prints the target that the JIT would choose. It needs no LLVM, so it starts quickly in an emulator. */
#include <stdio.h>

#include "codegen/target.h"

int main(void) {
    const bl_target *target;
    return puts(bl_target_host(&target, NULL) == BL_OK ? target->name : "none") < 0;
}

/* Prints the assembly of the register tiles of each row of a target's GEMM table, for bench/arm_estimates.py.
 */
#include <stdio.h>

#include "codegen/dump.h"
#include "codegen/gemm/blocking.h"
#include "codegen/llvm/object.h"
#include "codegen/pipeline/emit.h"
#include "codegen/target/targets.h"

/* As they are planned for a large linear layer, whose next panel they prefetch. */
static void describe_tiles(const bl_target *target, const bl_gemm_format *format, bl_kernel *kernel) {
    int vectors = format->nr * bl_dtype_table[format->accumulator].bytes / target->vector_bytes;
    bool is_quantized = format->scale_group != 0;
    kernel->kind = is_quantized ? BL_MICROKERNEL_QUANTIZED_TILES : BL_MICROKERNEL_TILES;
    kernel->dtype = (int32_t)(is_quantized ? BL_FLOAT32 : format->accumulator);
    kernel->microkernel =
        bl_plain_tiles(target, &(bl_gemm_problem){.format = format, .mr = format->mr, .vectors = vectors});
    kernel->microkernel.format = (int32_t)(format - target->formats);
    kernel->microkernel.mr = format->mr;
    kernel->microkernel.vectors = vectors;
    kernel->microkernel.prefetches = 1;
}

static bl_status print_tiles(const bl_target *target, const bl_gemm_format *format, bl_error *error) {
    static bl_kernel kernel;
    describe_tiles(target, format, &kernel);
    printf("== %s|%d|%d|%d|%s\n", bl_dtype_table[format->a].text, format->weight_bits, format->mr, format->nr,
           format->features != NULL ? format->features : "");
    bl_module module;
    bl_object object = {0};
    BL_TRY(bl_module_create(&module, target, error));
    bl_emit_kernel(&module, &kernel, "tiles");
    bl_status status = bl_module_compile(&module, BL_EFFORT_FULL, true, &object, error);
    bl_free(object.bytes);
    bl_module_destroy(&module);
    return status;
}

int main(int count, char **arguments) {
    const bl_target *target;
    bl_error error = {0};
    bl_status status = bl_target_find(count == 2 ? arguments[1] : "", &target, &error);
    bl_dump_redirect("assembly", stdout);
    for (int row = 0; status == BL_OK && target->formats[row].microkernels != NULL; row++) {
        const bl_gemm_format *format = &target->formats[row];
        /* A row that widens B as it packs has the tiles of the one that does not. */
        if (format->kr > 1 || format->a == format->b)
            status = print_tiles(target, format, &error);
    }
    if (status != BL_OK)
        (void)fprintf(stderr, "%s\n", error.message);
    return status != BL_OK;
}

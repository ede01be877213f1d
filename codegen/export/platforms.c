/* The operating system and the CPUs that an object is for. */
#include "codegen/export/exporter.h"
#include "codegen/gemm/format.h"
#include "codegen/llvm/instruction_set.h"
#include "codegen/target/targets.h"

enum { TARGET_NAME_BYTES = 64 };

static void adapt_to_windows(const bl_module *module) {
    /* Its libm lacks the reentrant forms. The others ignore their last argument, which is in a register. */
    static const char *const renamings[][2] = {{"lgamma_r", "lgamma"}, {"lgammaf_r", "lgammaf"}};
    for (size_t row = 0; row < BL_COUNT_OF(renamings); row++) {
        LLVMValueRef function = LLVMGetNamedFunction(module->module, renamings[row][0]);
        if (function != NULL)
            LLVMSetValueName2(function, renamings[row][1], strlen(renamings[row][1]));
    }
    /* Its ABI wants unwind tables for every function. */
    enum { ASYNCHRONOUS = 2 };
    LLVMAttributeRef tables = LLVMCreateEnumAttribute(
        module->context, LLVMGetEnumAttributeKindForName("uwtable", strlen("uwtable")), ASYNCHRONOUS);
    for (LLVMValueRef function = LLVMGetFirstFunction(module->module); function != NULL;
         function = LLVMGetNextFunction(function))
        if (!LLVMIsDeclaration(function))
            LLVMAddAttributeAtIndex(function, LLVMAttributeFunctionIndex, tables);
}

static const bl_export_system systems[] = {
    {.name = "linux"},
    {"windows", "x86_64-w64-windows-gnu", &bl_x86_64, adapt_to_windows},
    {"macos", "aarch64-apple-macosx11.0.0", &bl_aarch64, NULL},
};

/* A copy of the target's table, in which the rows of its extension need no test. NULL when memory ran out. */
static const bl_gemm_format *extend_formats(bl_exporter *exporter, const bl_target *target) {
    size_t count = 0;
    while (target->formats[count].microkernels != NULL)
        count++;
    bl_gemm_format *formats = bl_arena_copy(&exporter->arena, target->formats, (count + 1) * sizeof *formats);
    for (size_t row = 0; formats != NULL && row < count; row++)
        if (formats[row].runs_here == target->extension)
            formats[row].runs_here = NULL;
    return formats;
}

static bl_status add_cpus(bl_exporter *exporter, const bl_target *target, bl_error *error) {
    bl_export_cpu plain = {.target = *target, .is_used = true};
    if (exporter->system->triple != NULL)
        plain.target.triple = exporter->system->triple;
    if (target->extension != NULL) {
        bl_export_cpu extended = {plain.target, .is_extended = true};
        extended.target.name = target->extended_name;
        if ((extended.target.formats = extend_formats(exporter, target)) == NULL)
            return bl_export_no_memory(error);
        exporter->cpus[exporter->cpu_count++] = extended;
    }
    exporter->cpus[exporter->cpu_count++] = plain;
    return BL_OK;
}

/* Some targets of one instruction set, with a bit for each level. */
typedef struct target_set {
    const bl_instruction_set *instructions;
    unsigned levels;
} target_set;

static bl_status parse_targets(const char *names, target_set *set, bl_error *error) {
    for (const char *rest = names;; rest++) {
        char name[TARGET_NAME_BYTES];
        size_t length = strcspn(rest, ",");
        (void)snprintf(name, sizeof name, "%.*s", (int)length, rest);
        const bl_target *target;
        BL_TRY(bl_target_find(name, &target, error));
        if (set->instructions != NULL && set->instructions != target->instructions)
            return bl_fail(error, BL_INVALID_ARGUMENT, "one object cannot mix instruction sets, as '%s' does",
                           names);
        *set = (target_set){target->instructions, set->levels | 1U << target->level};
        if (*(rest += length) == '\0')
            return BL_OK;
    }
}

static bl_status choose_targets(const bl_export_system *system, const char *names, target_set *set,
                                bl_error *error) {
    const bl_target *host;
    if (names != NULL) {
        BL_TRY(parse_targets(names, set, error));
    } else {
        BL_TRY(bl_target_host(&host, error));
        *set = (target_set){host->instructions, 1U << host->level};
    }
    if (system->instructions == NULL || system->instructions == set->instructions)
        return BL_OK;
    *set = (target_set){system->instructions, ~0U};
    return names == NULL
               ? BL_OK
               : bl_fail(error, BL_INVALID_ARGUMENT, "objects for %s have targets such as %s, not '%s'",
                         system->name, system->instructions->targets->name, names);
}

bl_status bl_export_choose_platform(bl_exporter *exporter, const bl_export_settings *settings,
                                    bl_error *error) {
    size_t row = 0;
    while (settings->system != NULL && strcmp(settings->system, systems[row].name) != 0)
        if (++row == BL_COUNT_OF(systems))
            return bl_fail(error, BL_INVALID_ARGUMENT,
                           "unknown system '%s': expected linux, windows or macos", settings->system);
    exporter->system = &systems[row];
    target_set set = {0};
    BL_TRY(choose_targets(exporter->system, settings->targets, &set, error));
    for (const bl_target *target = set.instructions->targets; target->name != NULL; target++)
        if (set.levels >> target->level & 1)
            BL_TRY(add_cpus(exporter, target, error));
    return BL_OK;
}

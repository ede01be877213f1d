/* What each level of x86-64 asks of the CPU and the operating system. The JIT tests these rows here and now,
 * and an exported object holds code that tests them where it runs. */
#ifndef BL_CODEGEN_TARGET_X86_64_CPUID_H
#define BL_CODEGEN_TARGET_X86_64_CPUID_H

#include <stdbool.h>
#include <stdint.h>

typedef enum bl_x86_level { BL_X86_V2 = 2, BL_X86_V3, BL_X86_V4 } bl_x86_level;
typedef enum bl_x86_query { BL_X86_CPUID, BL_X86_XGETBV } bl_x86_query;
typedef enum bl_x86_register { BL_X86_EAX, BL_X86_EBX, BL_X86_ECX, BL_X86_EDX } bl_x86_register;

/* The instruction, given the leaf in eax and the subleaf in ecx, must set all these bits of one register. */
typedef struct bl_x86_requirement {
    bl_x86_level level; /* The lowest that has it. */
    bl_x86_query query;
    uint32_t leaf, subleaf;
    bl_x86_register answer;
    uint32_t bits;
} bl_x86_requirement;

/* A row is safe to test once those before it have passed. The last has no bits. */
extern const bl_x86_requirement bl_x86_requirements[];
/* What VNNI asks beyond this level, which is the third or the fourth. */
const bl_x86_requirement *bl_x86_vnni_requirement(bl_x86_level level);

/* Of this machine. All are false on another architecture. */
bool bl_x86_supports(bl_x86_level level);
bool bl_x86_supports_bfloat16(void);
bool bl_x86_supports_avx_vnni(void);
bool bl_x86_supports_avx512_vnni(void);

#endif

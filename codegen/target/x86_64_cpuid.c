#include "codegen/target/x86_64_cpuid.h"

#include <pthread.h>

/* Bits of the answers, as Intel's manual numbers them. */
enum {
    SSE3 = 1 << 0,
    SSSE3 = 1 << 9,
    FMA = 1 << 12,
    CX16 = 1 << 13,
    SSE4_1 = 1 << 19,
    SSE4_2 = 1 << 20,
    MOVBE = 1 << 22,
    POPCNT = 1 << 23,
    XSAVE = 1 << 26,
    OSXSAVE = 1 << 27,
    AVX = 1 << 28,
    F16C = 1 << 29
};
enum { LAHF = 1 << 0, LZCNT = 1 << 5 };
enum {
    BMI1 = 1 << 3,
    AVX2 = 1 << 5,
    BMI2 = 1 << 8,
    AVX512F = 1 << 16,
    AVX512DQ = 1 << 17,
    AVX512CD = 1 << 28,
    AVX512BW = 1 << 30
};
#define AVX512VL (UINT32_C(1) << 31)
enum { AVX512_VNNI = 1 << 11 };
enum { AVX_VNNI = 1 << 4, AVX512BF16 = 1 << 5 };
/* The registers that the operating system saves. */
enum { SAVES_XMM = 1 << 1, SAVES_YMM = 1 << 2, SAVES_MASKS_AND_ZMM = 7 << 5 };

const bl_x86_requirement bl_x86_requirements[] = {
    {BL_X86_V2, BL_X86_CPUID, 1, 0, BL_X86_ECX, SSE3 | SSSE3 | CX16 | SSE4_1 | SSE4_2 | POPCNT},
    {BL_X86_V2, BL_X86_CPUID, 0x80000001, 0, BL_X86_ECX, LAHF},
    {BL_X86_V3, BL_X86_CPUID, 1, 0, BL_X86_ECX, FMA | MOVBE | XSAVE | OSXSAVE | AVX | F16C},
    {BL_X86_V3, BL_X86_CPUID, 0x80000001, 0, BL_X86_ECX, LZCNT},
    {BL_X86_V3, BL_X86_CPUID, 7, 0, BL_X86_EBX, BMI1 | AVX2 | BMI2},
    {BL_X86_V3, BL_X86_XGETBV, 0, 0, BL_X86_EAX, SAVES_XMM | SAVES_YMM},
    {BL_X86_V4, BL_X86_CPUID, 7, 0, BL_X86_EBX, AVX512F | AVX512DQ | AVX512CD | AVX512BW | AVX512VL},
    {BL_X86_V4, BL_X86_XGETBV, 0, 0, BL_X86_EAX, SAVES_MASKS_AND_ZMM},
    {0},
};

/* What some CPUs of a level have beyond it. */
enum { WITH_BFLOAT16, WITH_AVX_VNNI, WITH_AVX512_VNNI, EXTENSION_COUNT };
static const bl_x86_requirement extensions[EXTENSION_COUNT] = {
    [WITH_BFLOAT16] = {BL_X86_V4, BL_X86_CPUID, 7, 1, BL_X86_EAX, AVX512BF16},
    [WITH_AVX_VNNI] = {BL_X86_V3, BL_X86_CPUID, 7, 1, BL_X86_EAX, AVX_VNNI},
    [WITH_AVX512_VNNI] = {BL_X86_V4, BL_X86_CPUID, 7, 0, BL_X86_ECX, AVX512_VNNI},
};

const bl_x86_requirement *bl_x86_vnni_requirement(bl_x86_level level) {
    return &extensions[level == BL_X86_V4 ? WITH_AVX512_VNNI : WITH_AVX_VNNI];
}

static bool holds(const bl_x86_requirement *row) {
    uint32_t answers[] = {[BL_X86_EAX] = row->leaf, [BL_X86_ECX] = row->subleaf, [BL_X86_EDX] = 0};
#if defined(__x86_64__)
    if (row->query == BL_X86_CPUID)
        __asm__ volatile("cpuid"
                         : "+a"(answers[BL_X86_EAX]), "=b"(answers[BL_X86_EBX]), "+c"(answers[BL_X86_ECX]),
                           "=d"(answers[BL_X86_EDX]));
    else
        __asm__ volatile("xgetbv" : "=a"(answers[BL_X86_EAX]), "=d"(answers[BL_X86_EDX]) : "c"(row->subleaf));
#endif
    return (answers[row->answer] & row->bits) == row->bits;
}

/* In a virtual machine cpuid takes microseconds, so it is asked once. */
static pthread_once_t detection = PTHREAD_ONCE_INIT;
static const bl_x86_requirement *first_unmet;
static bool has_extension[EXTENSION_COUNT];

static bool has_level(bl_x86_level level) {
    return first_unmet->bits == 0 || level < first_unmet->level;
}

static void detect(void) {
    first_unmet = bl_x86_requirements;
    while (first_unmet->bits != 0 && holds(first_unmet))
        first_unmet++;
    for (int index = 0; index < EXTENSION_COUNT; index++)
        has_extension[index] = has_level(extensions[index].level) && holds(&extensions[index]);
}

bool bl_x86_supports(bl_x86_level level) {
    pthread_once(&detection, detect);
    return has_level(level);
}

static bool supports_extension(int extension) {
    pthread_once(&detection, detect);
    return has_extension[extension];
}

bool bl_x86_supports_bfloat16(void) {
    return supports_extension(WITH_BFLOAT16);
}

bool bl_x86_supports_avx_vnni(void) {
    return supports_extension(WITH_AVX_VNNI);
}

bool bl_x86_supports_avx512_vnni(void) {
    return supports_extension(WITH_AVX512_VNNI);
}

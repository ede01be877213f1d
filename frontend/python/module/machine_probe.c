#include "frontend/python/module/machine_probe.h"

#include <string.h>

#include "codegen/llvm/disk_cache.h"
#include "codegen/target/targets.h"
#include "runtime/weight_store.h"
#include "runtime/workspace.h"

/* Enough independent chains to hide the latency of two FMA units, and few enough for sixteen registers. */
enum { CHAINS = 12 };

typedef struct probe_loops {
    int lanes;
    float (*multiply_add)(int64_t rounds, float factor);
    float (*read)(const char *memory, size_t bytes);
} probe_loops;

#define EACH_CHAIN _Pragma("GCC unroll 12") for (int chain = 0; chain < CHAINS; chain++)

/* The loops return a sum only so that the C compiler must keep them. */
#define DEFINE_LOOPS(name, attribute, vector, fused)                                                         \
    static float name##_total(const vector *sums) {                                                          \
        float total = 0;                                                                                     \
        for (size_t lane = 0; lane < sizeof(vector) / sizeof(float); lane++)                                 \
            EACH_CHAIN total += sums[chain][lane];                                                           \
        return total;                                                                                        \
    }                                                                                                        \
    __attribute__((attribute)) static float name##_multiply_add(int64_t rounds, float factor) {              \
        vector factors = (vector){0} + factor, sums[CHAINS];                                                 \
        EACH_CHAIN sums[chain] = factors + (float)chain;                                                     \
        for (int64_t round = 0; round < rounds; round++)                                                     \
            EACH_CHAIN sums[chain] = fused(sums[chain], factors, factors);                                   \
        return name##_total(sums);                                                                           \
    }                                                                                                        \
    __attribute__((attribute)) static float name##_read(const char *memory, size_t bytes) {                  \
        vector sums[CHAINS] = {{0}}, loaded;                                                                 \
        for (size_t offset = 0; offset + sizeof sums <= bytes; offset += sizeof sums)                        \
            EACH_CHAIN {                                                                                     \
                memcpy(&loaded, memory + offset + chain * sizeof loaded, sizeof loaded);                     \
                sums[chain] += loaded;                                                                       \
            }                                                                                                \
        return name##_total(sums);                                                                           \
    }                                                                                                        \
    static const probe_loops name = {sizeof(vector) / sizeof(float), name##_multiply_add, name##_read};

typedef float four_floats __attribute__((vector_size(16)));
#define UNFUSED(left, right, addend) ((left) * (right) + (addend))
DEFINE_LOOPS(portable, , four_floats, UNFUSED)

#ifdef __x86_64__
#include <immintrin.h>
DEFINE_LOOPS(avx2, target("avx2,fma"), __m256, _mm256_fmadd_ps)
DEFINE_LOOPS(avx512, target("avx512f"), __m512, _mm512_fmadd_ps)
#endif

/* The machine's limit, whatever narrower target is forced. */
static const probe_loops *widest_loops(void) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f"))
        return &avx512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return &avx2;
#endif
    return &portable;
}

static PyObject *spin_multiply_adds(PyObject *Py_UNUSED(module), PyObject *arguments) {
    long long rounds;
    if (!PyArg_ParseTuple(arguments, "L", &rounds))
        return NULL;
    const probe_loops *loops = widest_loops();
    volatile float kept = 0.5F;
    PyThreadState *thread = PyEval_SaveThread();
    kept = loops->multiply_add(rounds, kept);
    PyEval_RestoreThread(thread);
    return PyFloat_FromDouble(2.0 * CHAINS * loops->lanes * (double)rounds);
}

static PyObject *read_memory(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer buffer;
    long long rounds;
    if (!PyArg_ParseTuple(arguments, "y*L", &buffer, &rounds))
        return NULL;
    const probe_loops *loops = widest_loops();
    size_t stride = sizeof(float) * CHAINS * (size_t)loops->lanes;
    size_t skipped = -(uintptr_t)buffer.buf % 64, length = (size_t)buffer.len;
    size_t bytes = length > skipped ? (length - skipped) / stride * stride : 0;
    volatile float kept = 0;
    PyThreadState *thread = PyEval_SaveThread();
    for (long long round = 0; bytes > 0 && round < rounds; round++)
        kept += loops->read((const char *)buffer.buf + skipped, bytes);
    PyEval_RestoreThread(thread);
    PyBuffer_Release(&buffer);
    return PyFloat_FromDouble((double)bytes * (double)rounds);
}

static PyObject *release_arenas(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return PyLong_FromSize_t(bl_workspace_trim());
}

static PyObject *arena_bytes(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return PyLong_FromSize_t(bl_workspace_bytes());
}

static PyObject *frozen_bytes(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return PyLong_FromSize_t(bl_weight_store_bytes());
}

static PyObject *target_name(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    const bl_target *target;
    bl_error error;
    if (bl_target_host(&target, &error) != BL_OK)
        return PyErr_Format(PyExc_RuntimeError, "%s", error.message);
    return PyUnicode_FromFormat("%s (%s)", target->name, target->alias);
}

static PyObject *cache_folder(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    char path[PATH_MAX];
    return bl_disk_cache_folder(path) ? PyUnicode_DecodeFSDefault(path) : Py_NewRef(Py_None);
}

PyMethodDef bl_machine_probes[] = {
    {"spin_multiply_adds", spin_multiply_adds, METH_VARARGS, NULL},
    {"read_memory", read_memory, METH_VARARGS, NULL},
    {"release_arenas", release_arenas, METH_NOARGS, NULL},
    {"arena_bytes", arena_bytes, METH_NOARGS, NULL},
    {"frozen_bytes", frozen_bytes, METH_NOARGS, NULL},
    {"target_name", target_name, METH_NOARGS, NULL},
    {"cache_folder", cache_folder, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

/* torch as C sees it: the copied layouts of a few C++ classes, and the objects and symbols that probes.c has
 * found. */
#ifndef BL_FRONTEND_PYTHON_TORCH_ABI_API_H
#define BL_FRONTEND_PYTHON_TORCH_ABI_API_H

#include "frontend/python/torch/abi/parts.h"
#include "frontend/python/torch/abi/surface.h"
#include "frontend/python/torch/bridge.h"
#include "ir/graph/graph.h"

/* Some neighbouring flags of c10::StorageImpl. */
typedef struct bl_storage_checks {
    bool checks_writes; /* It has a materializer, as for copy-on-write, or one of the next flags. */
    bool refuses_writes, refuses_reads, warns_of_writes;
} bl_storage_checks;

/* c10::StorageImpl */
typedef struct bl_storage_impl {
    void *virtual_table;
    uint32_t strong_count, weak_count;
    char *data;
    void *owner[3];
    int64_t bytes;
    bool flags[8]; /* See bl_checks_of. */
    /* Only if bl_torch.has_materializers. See storage_watch.h. */
    void (*materializer)(struct bl_storage_impl *storage);
} bl_storage_impl;

/* c10::VariableVersion::VersionCounter */
typedef struct bl_version_impl {
    void *header[2];
    _Atomic uint32_t value;
} bl_version_impl;

enum { BL_INLINE_RANK = 5 };

/* c10::TensorImpl */
typedef struct bl_tensor_impl {
    void *virtual_table;
    uint32_t strong_count;
    uint32_t weak_count; /* One more than the weak references, below a flag in the top bit. */
    bl_storage_impl *storage;
    void *autograd;
    void *extra;
    bl_version_impl *version; /* NULL in an inference tensor. */
} bl_tensor_impl;

/* The rest of it. Older releases have one more word between the two. */
typedef struct bl_tensor_body {
    PyObject *object;
    int64_t rank;
    union {
        int64_t within[2 * BL_INLINE_RANK]; /* Sizes, then strides. */
        int64_t *outside;                   /* The same, with no gap, for a higher rank. */
    } extents;
    int64_t offset, element_count;
    uint64_t traits; /* The dtype, the device and flags. */
    uint64_t keys;   /* The dispatch keys, which include the negative and conjugate bits. */
} bl_tensor_body;

#define BL_TRAITS_DTYPE UINT64_C(0xffff)
#define BL_TRAITS_DEVICE UINT64_C(0xff0000)
/* Set when sizes, strides, storage, device or layout are not what the fields say. */
#define BL_TRAITS_CUSTOM UINT64_C(0x7ffc020000000000)

/* THPVariable */
typedef struct bl_tensor_object {
    PyObject base;
    bl_tensor_impl *impl;
} bl_tensor_object;

/* An at::Tensor by address, which is also the handle of torch's C interface. */
typedef bl_tensor_impl **bl_tensor_handle;

/* c10::impl::PODLocalDispatchKeySet. Zero is the default. */
typedef struct bl_local_keys {
    uint64_t included, excluded;
} bl_local_keys;

/* The end of c10::AutogradState. */
typedef struct bl_autograd_state {
    uint8_t flags;
} bl_autograd_state;

enum { BL_GRAD_MODE = 1, BL_INFERENCE_MODE = 2 };

/* at::impl::PythonTorchFunctionTLS */
typedef struct bl_function_state {
    int32_t disabled;
    bool skips_next; /* Padding in older releases. */
    struct {
        void *words[2];
    } *first_mode, *end_of_modes;
} bl_function_state;

enum { BL_FUNCTIONS_ENABLED, BL_SUBCLASSES_DISABLED, BL_FUNCTIONS_DISABLED };
enum { BL_DEVICE_CPU = 0, BL_DEVICE_CUDA = 1, BL_DEVICE_META = 14 };

/* std::vector, and libstdc++'s std::deque. */
typedef struct bl_cpp_vector {
    void *begin, *end;
} bl_cpp_vector;

typedef struct bl_cpp_deque {
    void *blocks[2];
    struct {
        void *element, *block[3];
    } begin, end;
} bl_cpp_deque;

/* The other objects that C code uses: torch's public ones, and our own. Those that a check calls are
 * taken from the module that defines them, since a program may replace `torch.NAME`. Columns: field, path. */
#define BL_TORCH_OBJECTS(X)                                                                                  \
    X(tensor_class, "torch:Tensor")                                                                          \
    X(tensor_base, "torch:Tensor.__base__")                                                                  \
    X(overload_class, "torch:ops.aten.add.Tensor.__class__")                                                 \
    X(packet_class, "torch:ops.aten.add.__class__")                                                          \
    X(new_variable, "torch.autograd:Variable.__new__")                                                       \
    X(is_shared, "torch:UntypedStorage.is_shared")                                                           \
    X(default_dtype, "torch._C:get_default_dtype")                                                           \
    X(detects_anomalies, "torch._C:is_anomaly_enabled")                                                      \
    X(parameter_class, "torch:nn.Parameter")                                                                 \
    X(size_class, "torch:Size")                                                                              \
    X(dtype_class, "torch:dtype")                                                                            \
    X(device_class, "torch:device")                                                                          \
    X(layout_class, "torch:layout")                                                                          \
    X(memory_format_class, "torch:memory_format")                                                            \
    X(finfo_class, "torch:finfo")                                                                            \
    X(iinfo_class, "torch:iinfo")                                                                            \
    X(attention_backend_class, "torch.nn.attention:SDPBackend")                                              \
    X(version_class, "torch:__version__.__class__")                                                          \
    X(symbolic_int_class, "torch:SymInt")                                                                    \
    X(symbolic_float_class, "torch:SymFloat")                                                                \
    X(symbolic_bool_class, "torch:SymBool")                                                                  \
    X(tensor_type_class, "torch:FloatTensor.__class__")                                                      \
    X(new_tensor, "torch:Tensor.__base__.__new__")                                                           \
    X(data_attribute, "torch:Tensor.__base__.data")                                                          \
    X(clone, "torch:Tensor.__base__.clone")                                                                  \
    X(untyped_storage, "torch:Tensor.__base__.untyped_storage")                                              \
    X(as_strided, "torch:Tensor.__base__.as_strided")                                                        \
    X(view_as_real, "torch:view_as_real")                                                                    \
    X(view_as_complex, "torch:view_as_complex")                                                              \
    X(conjugate, "torch:conj")                                                                               \
    X(as_subclass, "torch:Tensor.__base__.as_subclass")                                                      \
    X(get_random_state, "torch:default_generator.get_state")                                                 \
    X(forward_ad_globals, "torch.autograd.forward_ad:__dict__")                                              \
    X(profiler_globals, "torch.autograd.profiler:__dict__")                                                  \
    X(probes, "brushless._torch.probes:")                                                                    \
    X(describe, "brushless._torch.proxy:describe")                                                           \
    X(restated, "brushless._torch.restated:RESTATED")                                                        \
    X(call_from_here, "brushless._torch.proxy:call_from_here")                                               \
    X(legacy_empty, "brushless._torch.proxy:legacy_empty")                                                   \
    X(kernel_of, "brushless._torch.proxy:kernel_of")                                                         \
    X(subscript, "brushless._torch.proxy:subscript")                                                         \
    X(constant_extents, "brushless._torch.transforms:constant_extents")                                      \
    X(leave_levels, "brushless._torch.transforms:leave_levels")                                              \
    X(is_planning, "brushless._torch.sharded:is_planning")                                                   \
    X(decompose, "brushless._torch.sharded:decompose")                                                       \
    X(run_under_mode, "brushless._torch.sharded:run_under")                                                  \
    X(take_apart, "brushless._autograd.sharded:take_apart")                                                  \
    X(dispatch_sharded, "brushless._torch.sharded:dispatch")                                                 \
    X(innermost, "torch.func:debug_unwrap")                                                                  \
    X(pair_results, "brushless._torch.transforms:pair_results")                                              \
    X(allow_lazy_clones, "brushless._torch.lazy_clone:allow_lazy_clones")                                    \
    X(roomy_class, "brushless._torch.roomy:Roomy")                                                           \
    X(report_additions, "brushless._torch.library:report_additions")                                         \
    X(is_cast_current, "brushless._torch.autocast:is_cast_current")                                          \
    X(sample_mask, "brushless._torch.random:sample_mask")                                                    \
    X(redrawing_class, "brushless._torch.random:Redrawing")                                                  \
    X(wrappers, "brushless._torch.wrappers:")                                                                \
    X(pure_classes, "brushless._torch.wrappers:pure_classes")                                                \
    X(tape_value_class, "brushless._autograd.tape:Value")                                                    \
    X(tape_layout_class, "brushless._autograd.tape:Layout")                                                  \
    X(node_builder_class, "brushless._autograd.nodes:NodeBuilder")                                           \
    X(widen_mask, "brushless._autograd.tape:widen_mask")                                                     \
    X(join, "brushless._autograd.custom:join")                                                               \
    X(put_back, "brushless._autograd.view_writes:put_back")                                                  \
    X(creation_of, "brushless._autograd.view_writes:creation_of")                                            \
    X(set_creation, "brushless._autograd.view_writes:set_creation")                                          \
    X(saves_result, "brushless._autograd.view_writes:saves_result")                                          \
    X(strided_view, "torch:ops.aten.as_strided.default")                                                     \
    X(with_history, "brushless._autograd.nodes:with_history")                                                \
    X(proxy_class, "brushless._torch.proxy:Proxy")

#define BL_OBJECT_FIELD(field, path) PyObject *field;
#define BL_PRIVATE_FIELD(part, field, path) PyObject *field;
#define BL_SYMBOL_FIELD(part, field, name, ...) __typeof__(__VA_ARGS__) *field;
#define BL_NO_FIELD(...)

/* A field whose part is off, or that any release may lack, can be NULL. */
typedef struct bl_torch_api {
    BL_TORCH_OBJECTS(BL_OBJECT_FIELD)
    BL_TORCH_SURFACE(BL_PRIVATE_FIELD, BL_NO_FIELD, BL_SYMBOL_FIELD, BL_NO_FIELD, BL_NO_FIELD, BL_NO_FIELD)
    void *library;
    size_t body_offset;     /* From a bl_tensor_impl. */
    size_t checks_offset;   /* Among the flags of a storage. */
    size_t autograd_offset; /* Of bl_autograd_state, in its class. */
    uint8_t autograd_mask;  /* The flags that this release has. */
    bool has_materializers;
    PyObject *dtypes[BL_TENSOR_DTYPE_COUNT];
    int32_t dtype_codes[BL_TENSOR_DTYPE_COUNT];
    uint64_t plain_keys, inference_keys; /* Those of a dense CPU tensor. */
    uint64_t python_keys;                /* What a class with a __torch_dispatch__ adds to them. */
    uint64_t conjugate_key;              /* What a lazy conjugate adds. */
    uint64_t names_key;                  /* Where named tensors still exist, the engine excludes it. */
    bl_local_keys inference_change;      /* What inference mode flips. */
} bl_torch_api;

/* Written by bl_torch_probe alone. */
extern bl_torch_api bl_torch;

/* Where torch keeps the calling thread's state. */
typedef struct bl_torch_thread_locals {
    bl_local_keys *keys;
    bl_autograd_state *autograd;
    bl_function_state *functions;
} bl_torch_thread_locals;

const bl_torch_thread_locals *bl_torch_thread(void);
/* Follows a dotted path from the torch module. A new reference, or NULL with an exception. */
PyObject *bl_torch_find(const char *path);
/* Gives up the handle. */
PyObject *bl_torch_wrap(bl_tensor_handle handle, PyTypeObject *type);
/* Reads `tensor.data`, or sets it. */
PyObject *bl_torch_get_data(PyObject *tensor);
int bl_torch_set_data(PyObject *tensor, PyObject *data);
/* False if no traced tensor has such a dtype. */
bool bl_torch_dtype(int32_t code, bl_dtype *dtype);
bool bl_torch_dtype_of(PyObject *object, bl_dtype *dtype);

static inline bool bl_is_grad_enabled(void) {
    return (bl_torch_thread()->autograd->flags & BL_GRAD_MODE) != 0;
}

static inline bool bl_has_saved_tensor_hooks(void) {
    const bl_cpp_deque *hooks = bl_torch.saved_tensor_hooks();
    return hooks->begin.element != hooks->end.element;
}

static inline bool bl_has_node_hooks(void) {
    const bl_cpp_vector *hooks = bl_torch.node_hooks != NULL ? bl_torch.node_hooks() : NULL;
    return hooks != NULL && hooks->begin != hooks->end;
}

/* Turns torch function handling off, and returns what bl_torch_restore_functions takes. */
static inline int32_t bl_torch_disable_functions(void) {
    bl_function_state *state = bl_torch_thread()->functions;
    int32_t before = state->disabled;
    state->disabled = BL_FUNCTIONS_DISABLED;
    return before;
}

static inline void bl_torch_restore_functions(int32_t before) {
    bl_torch_thread()->functions->disabled = before;
}

static inline bl_tensor_impl *bl_impl(PyObject *tensor) {
    return ((bl_tensor_object *)tensor)->impl;
}

static inline const bl_tensor_body *bl_body(const bl_tensor_impl *impl) {
    return (const bl_tensor_body *)((const char *)impl + bl_torch.body_offset);
}

static inline bl_storage_checks *bl_checks_of(const bl_storage_impl *storage) {
    return (bl_storage_checks *)(storage->flags + bl_torch.checks_offset);
}

static inline const int64_t *bl_impl_sizes(const bl_tensor_impl *impl) {
    return bl_body(impl)->rank <= BL_INLINE_RANK ? bl_body(impl)->extents.within
                                                 : bl_body(impl)->extents.outside;
}

static inline const int64_t *bl_impl_strides(const bl_tensor_impl *impl) {
    return bl_impl_sizes(impl) +
           (bl_body(impl)->rank <= BL_INLINE_RANK ? BL_INLINE_RANK : bl_body(impl)->rank);
}

static inline uint32_t bl_impl_version(const bl_tensor_impl *impl) {
    return impl->version != NULL ? impl->version->value : 0;
}

static inline int bl_impl_device(const bl_tensor_impl *impl) {
    return (int)((bl_body(impl)->traits & BL_TRAITS_DEVICE) >> 16);
}

/* True for a dense CPU tensor whose dtype and rank a traced tensor can have. */
bool bl_impl_is_plain(const bl_tensor_impl *impl, bl_dtype *dtype);

/* The address of the first element. NULL if there is no memory. */
static inline char *bl_impl_data(const bl_tensor_impl *impl, int element_bytes) {
    char *data = impl->storage->data;
    return data != NULL ? data + bl_body(impl)->offset * element_bytes : NULL;
}

/* How many elements lie from the first to the last. */
int64_t bl_impl_span(const bl_tensor_impl *impl);
/* False if the storage is missing or too short. Sharded training frees parameters, and keeps their sizes. */
bool bl_impl_has_memory(const bl_tensor_impl *impl, int element_bytes);
/* True unless the strides show that all elements are distinct. */
bool bl_impl_may_overlap_itself(const bl_tensor_impl *impl);

#endif

/* Everything that is used of torch below its public API: objects, exported symbols and the layout of a few
 * C++ classes. bl_torch_initialize finds each one, and tests the layouts against the public API. */
#ifndef BL_FRONTEND_PYTHON_TORCH_ABI_API_H
#define BL_FRONTEND_PYTHON_TORCH_ABI_API_H

#include "frontend/python/torch/bridge.h"
#include "ir/graph/graph.h"

/* c10::StorageImpl */
typedef struct bl_storage_impl {
    void *virtual_table;
    uint32_t strong_count, weak_count;
    char *data;
    void *owner[3];
    int64_t bytes;
    bool other_flags[3];
    bool checks_writes; /* It has a materializer, as for copy-on-write, or one of the next flags. */
    bool refuses_writes, refuses_reads, warns_of_writes;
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

/* c10::AutogradState */
typedef struct bl_autograd_state {
    void *group[3];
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

enum { BL_FUNCTIONS_DISABLED = 2 };
enum { BL_DEVICE_CPU = 0, BL_DEVICE_CUDA = 1, BL_DEVICE_META = 14 };

/* Columns: field, module, attribute path. */
#define BL_TORCH_OBJECTS(X)                                                                                  \
    X(module, "torch", "")                                                                                   \
    X(extension, "torch", "_C")                                                                              \
    X(tensor_class, "torch", "Tensor")                                                                       \
    X(tensor_base, "torch", "_C.TensorBase")                                                                 \
    X(parameter_class, "torch", "nn.Parameter")                                                              \
    X(size_class, "torch", "Size")                                                                           \
    X(dtype_class, "torch", "dtype")                                                                         \
    X(device_class, "torch", "device")                                                                       \
    X(layout_class, "torch", "layout")                                                                       \
    X(memory_format_class, "torch", "memory_format")                                                         \
    X(finfo_class, "torch", "finfo")                                                                         \
    X(iinfo_class, "torch", "iinfo")                                                                         \
    X(attention_backend_class, "torch", "_C._SDPBackend")                                                    \
    X(version_class, "torch", "__version__.__class__")                                                       \
    X(symbolic_int_class, "torch", "SymInt")                                                                 \
    X(symbolic_float_class, "torch", "SymFloat")                                                             \
    X(symbolic_bool_class, "torch", "SymBool")                                                               \
    X(overload_class, "torch", "_ops.OpOverload")                                                            \
    X(packet_class, "torch", "_ops.OpOverloadPacket")                                                        \
    X(tensor_type_class, "torch", "FloatTensor.__class__")                                                   \
    X(new_tensor, "torch", "_C.TensorBase.__new__")                                                          \
    X(new_variable, "torch", "_C._LegacyVariableBase.__new__")                                               \
    X(from_dlpack, "torch", "_C._from_dlpack")                                                               \
    X(functions, "torch", "_C._VariableFunctions")                                                           \
    X(make_wrapper, "torch", "Tensor._make_wrapper_subclass")                                                \
    X(swap_impl, "torch", "_C._swap_tensor_impl")                                                            \
    X(make_subclass, "torch", "Tensor._make_subclass")                                                       \
    X(data_attribute, "torch", "_C.TensorBase.data")                                                         \
    X(is_view, "torch", "_C.TensorBase._is_view")                                                            \
    X(clone, "torch", "_C.TensorBase.clone")                                                                 \
    X(untyped_storage, "torch", "_C.TensorBase.untyped_storage")                                             \
    X(is_shared, "torch", "_C.StorageBase.is_shared")                                                        \
    X(as_strided, "torch", "_C.TensorBase.as_strided")                                                       \
    X(view_as_real, "torch", "view_as_real")                                                                 \
    X(view_as_complex, "torch", "view_as_complex")                                                           \
    X(conjugate, "torch", "conj")                                                                            \
    X(set_conjugate, "torch", "_C._set_conj")                                                                \
    X(as_subclass, "torch", "_C.TensorBase.as_subclass")                                                     \
    X(push_dispatch_mode, "torch", "_C._push_on_torch_dispatch_stack")                                       \
    X(pop_dispatch_mode, "torch", "_C._pop_torch_dispatch_stack")                                            \
    X(get_random_state, "torch", "default_generator.get_state")                                              \
    X(forward_ad_globals, "torch.autograd.forward_ad", "__dict__")                                           \
    X(profiler_globals, "torch.autograd.profiler", "__dict__")                                               \
    X(probes, "brushless._torch.probes", "")                                                                 \
    X(describe, "brushless._torch.proxy", "describe")                                                        \
    X(restated, "brushless._torch.restated", "RESTATED")                                                     \
    X(call_from_here, "brushless._torch.proxy", "call_from_here")                                            \
    X(legacy_empty, "brushless._torch.proxy", "legacy_empty")                                                \
    X(kernel_of, "brushless._torch.proxy", "kernel_of")                                                      \
    X(subscript, "brushless._torch.proxy", "subscript")                                                      \
    X(constant_extents, "brushless._torch.transforms", "constant_extents")                                   \
    X(leave_levels, "brushless._torch.transforms", "leave_levels")                                           \
    X(dispatch_sharded, "brushless._torch.sharded", "dispatch")                                              \
    X(innermost, "brushless._torch.transforms", "innermost")                                                 \
    X(pair_results, "brushless._torch.transforms", "pair_results")                                           \
    X(allow_lazy_clones, "brushless._torch.lazy_clone", "allow_lazy_clones")                                 \
    X(roomy_class, "brushless._torch.roomy", "Roomy")                                                        \
    X(report_additions, "brushless._torch.library", "report_additions")                                      \
    X(is_cast_current, "brushless._torch.autocast", "is_cast_current")                                       \
    X(sample_mask, "brushless._torch.random", "sample_mask")                                                 \
    X(redrawing_class, "brushless._torch.random", "Redrawing")                                               \
    X(wrappers, "brushless._torch.wrappers", "")                                                             \
    X(pure_classes, "brushless._torch.wrappers", "pure_classes")                                             \
    X(tape_value_class, "brushless._autograd.tape", "Value")                                                 \
    X(tape_layout_class, "brushless._autograd.tape", "Layout")                                               \
    X(node_builder_class, "brushless._autograd.nodes", "NodeBuilder")                                        \
    X(widen_mask, "brushless._autograd.tape", "widen_mask")                                                  \
    X(join, "brushless._autograd.custom", "join")                                                            \
    X(put_back, "brushless._autograd.view_writes", "put_back")                                               \
    X(follows_base, "brushless._autograd.view_writes", "follows_base")                                       \
    X(strided_view, "torch", "ops.aten.as_strided.default")                                                  \
    X(with_history, "brushless._autograd.nodes", "with_history")                                             \
    X(library_kernels, "torch", "library._impls")                                                            \
    X(hide_saved_hooks, "torch", "_C._autograd._saved_tensors_hooks_set_tracing")                            \
    X(proxy_class, "brushless._torch.proxy", "Proxy")

/* The lists below hold paths from the torch module. The package and the recorder use these by name, and
 * test_torch_api.py keeps the list whole. */
#define BL_TORCH_NAMES                                                                                       \
    "Tensor._cdata", "Tensor._lazy_clone", "Tensor._version", "UntypedStorage._cdata",                       \
        "_C.Argument.default_value", "_C.Argument.is_out", "_C.Argument.name", "_C.Argument.real_type",      \
        "_C.Argument.type", "_C.DispatchKey", "_C.DispatchKeySet.raw_repr", "_C.FunctionSchema.arguments",   \
        "_C.FunctionSchema.is_mutable", "_C.FunctionSchema.name", "_C.FunctionSchema.overload_name",         \
        "_C.TensorType", "_C.ScriptFunction.__call__", "_C.ScriptMethod.__call__", "_C.Generator",           \
        "_C.Generator._cdata", "_C.TensorBase.retain_grad", "_C._autograd._pop_saved_tensors_default_hooks", \
        "_C._autograd._push_saved_tensors_default_hooks", "nn.Module._call_impl",                            \
        "nn.Module._wrapped_call_impl", "_C._DisableTorchDispatch", "_C._FunctionBase.apply",                \
        "_C._accelerator_getAccelerator", "_C._autograd._get_current_graph_task_keep_graph",                 \
        "_C._set_torch_function_state", "_C._autograd._saved_tensors_hooks_is_enabled",                      \
        "_C._autograd._top_saved_tensors_default_hooks", "_C._data_address",                                 \
        "_C._disabled_torch_function_impl", "_C._dispatch_keys", "_C._dispatch_library",                     \
        "_C._dynamo.eval_frame.set_eval_frame", "_C._functorch.pop_dynamic_layer_stack",                     \
        "_C._functorch.push_dynamic_layer_stack", "_C._functorch.unwrap_if_dead",                            \
        "_C._functorch.get_unwrapped", "_C._functorch.maybe_get_bdim", "_C._functorch.maybe_get_level",      \
        "_C._get_function_stack_at", "_C._group_tensors_by_device_and_dtype", "_C._has_torch_function",      \
        "_C._has_torch_function_unary", "_C._has_torch_function_variadic", "_C._infer_size",                 \
        "_C._is_cow_tensor", "_C._is_torch_function_mode_enabled", "_C._len_torch_function_stack",           \
        "_C._parse_dispatch_key", "_C._pop_torch_function_stack", "_C._push_on_torch_function_stack",        \
        "_C._will_engine_execute_node", "autograd.Variable._execution_engine.is_checkpoint_valid",           \
        "autograd.Variable._execution_engine.run_backward", "autograd.forward_ad._current_level",            \
        "autograd.profiler._is_profiler_enabled", "ops.aten._lazy_clone.default._op_dk",                     \
        "ops.aten._scaled_dot_product_flash_attention_for_cpu.default", "ops.aten.add.Tensor._schema",       \
        "ops.aten.add.Tensor.is_view", "ops.aten.add.Tensor.redispatch", "ops.aten._assert_async",           \
        "ops.aten._fft_c2c", "ops.aten._fft_r2c", "ops.aten._unsafe_view", "utils._device.DeviceContext",    \
        "utils._pytree", "_C._dispatch_has_kernel_for_dispatch_key", "_C._VariableFunctions._safe_softmax",  \
        "nn.modules.module._global_forward_hooks", "nn.modules.module._global_forward_pre_hooks",            \
        "_C._get_dispatch_stack_at", "_safe_softmax", "_C._autograd._get_creation_meta",                     \
        "_C._autograd.CreationMeta"

/* Callables that a program may call, for bl_torch_classify. */
#define BL_TORCH_OTHER_OPERATORS                                                                             \
    "Size", "Size.numel", "Tensor._make_subclass", "Tensor._make_wrapper_subclass",                          \
        "Tensor._dtensor__new__", "_C.TensorBase.__new__", "_C._LegacyVariableBase.__new__"

/* What the transforms of torch.func are written with. See record/transforms.h. */
#define BL_TORCH_TRANSFORM_OPERATORS                                                                         \
    "_C._functorch._add_batch_dim", "_C._functorch._remove_batch_dim", "_C._functorch._wrap_for_grad",       \
        "_C._functorch._unwrap_for_grad", "_C._functorch.is_batchedtensor",                                  \
        "_C._functorch.is_functorch_wrapped_tensor", "_C._functorch._grad_increment_nesting",                \
        "_C._functorch._grad_decrement_nesting", "_C._functorch._vmap_increment_nesting",                    \
        "_C._functorch._vmap_decrement_nesting",                                                             \
                                                                                                             \
        "_C._functorch.get_inplace_requires_grad_allowed",                                                   \
        "_C._functorch.set_inplace_requires_grad_allowed", "_C._autograd._saved_tensors_hooks_disable",      \
        "_C._autograd._saved_tensors_hooks_enable",                                                          \
        "_C._autograd._saved_tensors_hooks_get_disabled_error_message"

/* Beside the setters that settings.c says are replayed. */
#define BL_TORCH_THREAD_STATE_CALLABLES                                                                      \
    "device", "finfo", "iinfo", "is_grad_enabled", "is_inference_mode_enabled", "get_default_dtype",         \
        "_C._get_default_device", "_C._is_fwd_grad_enabled", "_C._is_multithreading_enabled",                \
        "_C._is_view_replay_enabled", "is_autocast_enabled", "get_autocast_dtype",                           \
        "is_autocast_cache_enabled", "autocast_increment_nesting", "autocast_decrement_nesting",             \
        "_C._is_any_autocast_enabled", "_C._is_autocast_available", "_C._autocast_supported_devices",        \
        "_C._get_tracing_state", "_C._is_tracing", "_C._len_torch_dispatch_stack",                           \
        "_C._are_functorch_transforms_active", "_C._functorch.peek_interpreter_stack",                       \
        "_C._functorch.maybe_current_level", "_C._is_torch_function_enabled",                                \
        "_C._is_torch_function_all_disabled", "_C._get_torch_function_state", "_C._log_api_usage_once",      \
        "_C.DisableTorchFunction", "_C.DisableTorchFunction.__enter__", "_C.DisableTorchFunction.__exit__",  \
        "_C.DisableTorchFunctionSubclass", "_C.DisableTorchFunctionSubclass.__enter__",                      \
        "_C.DisableTorchFunctionSubclass.__exit__", "_C._InferenceMode", "_C._InferenceMode.__enter__",      \
        "_C._InferenceMode.__exit__"

#define BL_TORCH_SETTINGS                                                                                    \
    "get_num_threads", "get_num_interop_threads", "is_anomaly_enabled", "_C._get_cudnn_enabled",             \
        "_C._get_mkldnn_enabled", "_C._get_deterministic_algorithms",                                        \
        "_C._get_deterministic_algorithms_warn_only", "_C._get_cudnn_deterministic",                         \
        "_C._get_cudnn_benchmark", "_C._get_float32_matmul_precision", "_C._get_flash_sdp_enabled",          \
        "_C._get_math_sdp_enabled", "_C._get_mem_efficient_sdp_enabled", "_C._get_cudnn_sdp_enabled",        \
        "_C._get_privateuse1_backend_name", "_C._get_warnAlways", "_C._autograd._profiler_enabled",          \
        "is_anomaly_check_nan_enabled", "_C._get_overrideable_sdp_enabled", "_C._mtia_isBuilt"

/* Every C function in these is an operator. */
#define BL_TORCH_OPERATOR_MODULES                                                                            \
    "torch._C._nn", "torch._C._linalg", "torch._C._fft", "torch._C._special", "torch._C._sparse"

/* Only some releases or builds have these, so the code that uses each does without it:
 *
 *   "_C._is_grad_layout_enforcement_enabled"                    one more flag in bl_autograd_state
 *   "_C._get_dtensor_allow_implicit_replication"                guarded with a DTensor's form
 *   "_C._distributed"                                           DTensor's placements
 *   "ops._c10d_functional"                                      its collectives
 *   "autograd.function._bind_default_args"                      with it, Function.apply is all in C
 *   "utils.checkpoint._CachingTorchDispatchMode"                the first context of a selective checkpoint
 *   "utils.checkpoint._CachedTorchDispatchMode"                 its second
 *   "utils.checkpoint._checkpoint_without_reentrant_generator"  without it, a checkpoint is a split */

/* Columns: field, symbol, result, parameters. None of these throws a C++ exception. */
#define BL_TORCH_SYMBOLS(X)                                                                                  \
    X(autograd_state, "_ZN3c1013AutogradState13get_tls_stateEv", bl_autograd_state *, (void))                \
    X(function_state, "_ZN2at4impl22PythonTorchFunctionTLS9get_stateEv", bl_function_state *, (void))        \
    X(default_dtype, "_ZN3c1031get_default_dtype_as_scalartypeEv", int8_t, (void))                           \
    X(context, "_ZN2at13globalContextEv", const void *, (void))                                              \
    X(saved_tensor_hooks, "_ZN2at23SavedTensorDefaultHooks13get_tls_stateEv", const void *, (void))          \
    X(allows_saved_tensor_hooks, "_ZN2at23SavedTensorDefaultHooks10is_enabledEv", bool, (void))              \
    X(autocast_dtype, "_ZN2at8autocast18get_autocast_dtypeEN3c1010DeviceTypeE", int8_t, (int8_t))            \
    X(set_autocast_dtype, "_ZN2at8autocast18set_autocast_dtypeEN3c1010DeviceTypeENS1_10ScalarTypeE", void,   \
      (int8_t, int8_t))                                                                                      \
    X(autocast_caches, "_ZN2at8autocast25is_autocast_cache_enabledEv", bool, (void))                         \
    X(set_autocast_caches, "_ZN2at8autocast26set_autocast_cache_enabledEb", void, (bool))                    \
    X(enter_autocast, "_ZN2at8autocast17increment_nestingEv", int, (void))                                   \
    X(leave_autocast, "_ZN2at8autocast17decrement_nestingEv", int, (void))                                   \
    X(requires_grad, "_ZNK3c1010TensorImpl13requires_gradEv", bool, (const bl_tensor_impl *))                \
    X(wrap, "_Z16THPVariable_WrapRKN2at10TensorBaseE", PyObject *, (bl_tensor_handle))                       \
    X(wrap_as, "_Z16THPVariable_WrapRKN2at10TensorBaseEP11_typeobject", PyObject *,                          \
      (bl_tensor_handle, PyTypeObject *))                                                                    \
    X(empty_strided, "aoti_torch_empty_strided", int32_t,                                                    \
      (int64_t, const int64_t *, const int64_t *, int32_t, int32_t, int32_t, bl_tensor_handle *))            \
    X(from_memory, "aoti_torch_create_tensor_from_blob", int32_t,                                            \
      (void *, int64_t, const int64_t *, const int64_t *, int64_t, int32_t, int32_t, int32_t,                \
       bl_tensor_handle *))                                                                                  \
    X(reinterpret, "aoti_torch__reinterpret_tensor", int32_t,                                                \
      (bl_tensor_handle, int64_t, const int64_t *, const int64_t *, int64_t, bl_tensor_handle *))            \
    X(release, "aoti_torch_delete_tensor_object", int32_t, (bl_tensor_handle))                               \
    X(begin_range, "aoti_record_function_start", int32_t, (const char *, void *, void *, uint64_t, void **)) \
    X(end_range, "aoti_record_function_end", int32_t, (void *))                                              \
    X(parallel_for, "torch_parallel_for", int32_t,                                                           \
      (int64_t, int64_t, int64_t, void (*)(int64_t, int64_t, void *), void *))                               \
    X(thread_count, "torch_get_num_threads", int32_t, (uint32_t *))

#define BL_TORCH_OBJECT_FIELD(field, module, path) PyObject *field;
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define BL_TORCH_SYMBOL_FIELD(field, symbol, result, parameters) result(*field) parameters;

typedef struct bl_torch_api {
    BL_TORCH_OBJECTS(BL_TORCH_OBJECT_FIELD)
    BL_TORCH_SYMBOLS(BL_TORCH_SYMBOL_FIELD)
    void *library;
    size_t body_offset;    /* From a bl_tensor_impl. */
    uint8_t autograd_mask; /* The flags that this release has. */
    bool has_materializers;
    PyObject *dtypes[BL_TENSOR_DTYPE_COUNT];
    int32_t dtype_codes[BL_TENSOR_DTYPE_COUNT];
    uint64_t plain_keys, inference_keys; /* Those of a dense CPU tensor. */
    uint64_t python_keys;                /* What a class with a __torch_dispatch__ adds to them. */
    uint64_t conjugate_key;              /* What a lazy conjugate adds. */
    uint64_t names_key;                  /* Where named tensors still exist, the engine excludes it. */
    bl_local_keys inference_change;      /* What inference mode flips. */
} bl_torch_api;

/* Written by bl_torch_api_initialize alone. */
extern bl_torch_api bl_torch;

/* Where torch keeps the calling thread's state. */
typedef struct bl_torch_thread_locals {
    bl_local_keys *keys;
    bl_autograd_state *autograd;
    bl_function_state *functions;
} bl_torch_thread_locals;

/* Fills bl_torch, and tests the layouts above. */
int bl_torch_api_initialize(void);
const bl_torch_thread_locals *bl_torch_thread(void);
/* Follows a dotted path from the torch module. A new reference, or NULL with an exception. */
PyObject *bl_torch_find(const char *path);
/* An exported C or C++ symbol of torch's libraries, or NULL. */
void *bl_torch_symbol(const char *name);
/* As bl_torch_find, with the exception of bl_torch_report_missing. */
PyObject *bl_torch_require(const char *path);
/* Raises an ImportError that names what differs in this torch, and returns -1. */
int bl_torch_report_missing(const char *what);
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

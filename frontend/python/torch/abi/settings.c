#include "frontend/python/torch/abi/settings.h"

#include "frontend/python/cpython/signals.h"
#include "frontend/python/torch/abi/callables.h"
#include "frontend/python/torch/abi/overrides.h"
#include "support/os/float_mode.h"

typedef enum role {
    /* A segment compares it at entry. A setter is a split, so it runs in its place on every call. */
    GUARDED,
    /* The same, but only a segment that makes autograd nodes compares it. */
    GUARDED_FOR_GRADIENTS,
    /* It belongs to the thread. A segment compares it at entry, and its exit sets what the segment changed.
     */
    REPLAYED,
    /* The recorder keeps its own copy of this stack. */
    MODELLED,
    /* It shows in the thread's dispatch keys, which are compared, and calls under it run uncompiled. */
    FOREIGN,
    /* No result or error of a native step depends on it. Host calls and splits see it as it is. */
    IGNORED,
    /* No setting: the function changes one object. */
    OF_AN_OBJECT,
} role;

/* Every setter in torch._C, torch._C._autograd and torch._C._functorch, but for those of TorchScript and of
 * accelerators. Not every release has all of them. test_settings.py keeps the table whole.
 *
 * Two pieces of state have no setter here: the kernels of torch.library, which are guarded (overrides.h), and
 * the default generator, from which only host calls draw (random.h). */
static const struct {
    role role;
    const char *setters;
    const char *getter; /* For a flag of at::Context that bl_settings holds. */
} rows[] = {
    /* First, so that it is the lowest of the flags. */
    {GUARDED, "_set_deterministic_algorithms", "_ZNK2at7Context23deterministicAlgorithmsEv"},
    {GUARDED, "", "_ZNK2at7Context31deterministicAlgorithmsWarnOnlyEv"},
    {GUARDED, "_set_deterministic_fill_uninitialized_memory",
     "_ZNK2at7Context36deterministicFillUninitializedMemoryEv"},
    /* These choose the operators that a call decomposes into, and so its strides, errors and derivatives. */
    {GUARDED, "_set_sdp_use_flash", "_ZNK2at7Context19userEnabledFlashSDPEv"},
    {GUARDED, "_set_sdp_use_math", "_ZNK2at7Context18userEnabledMathSDPEv"},
    {GUARDED, "_set_math_sdp_allow_fp16_bf16_reduction", "_ZNK2at7Context29allowFP16BF16ReductionMathSDPEv"},
    {GUARDED, "_set_mkldnn_enabled", "_ZNK2at7Context17userEnabledMkldnnEv"},
    {GUARDED, "_set_warnAlways", "_ZN3c1012WarningUtils14get_warnAlwaysEv"},
    {GUARDED, "_set_default_dtype _set_default_tensor_type", NULL},
    {GUARDED, "set_flush_denormal _set_skip_next_torch_function", NULL},
    /* Old forms of replayed setters. They warn. */
    {GUARDED, "set_autocast_cpu_enabled set_autocast_cpu_dtype set_autocast_gpu_dtype", NULL},
    /* With the form of each DTensor, in _torch/wrappers.py. */
    {GUARDED, "_set_dtensor_allow_implicit_replication", NULL},

    {GUARDED_FOR_GRADIENTS, "set_anomaly_enabled _autograd._push_node_creation_hook", NULL},
    {GUARDED_FOR_GRADIENTS,
     "_autograd._push_saved_tensors_default_hooks _autograd._saved_tensors_hooks_disable "
     "_autograd._saved_tensors_hooks_enable _autograd._saved_tensors_hooks_set_tracing",
     NULL},

    {REPLAYED,
     "_set_grad_enabled _set_fwd_grad_enabled _set_multithreading_enabled _set_view_replay_enabled "
     "_set_grad_layout_enforcement_enabled _set_torch_function_state",
     NULL},
    {REPLAYED, "set_autocast_enabled set_autocast_dtype set_autocast_cache_enabled clear_autocast_cache",
     NULL},
    {MODELLED, "_push_on_torch_function_stack", NULL},

    {FOREIGN,
     "_push_on_torch_dispatch_stack _set_dispatch_mode _unset_dispatch_mode "
     "_dispatch_tls_set_dispatch_key_excluded _dispatch_tls_set_dispatch_key_included "
     "_set_meta_in_tls_dispatch_include",
     NULL},
    {FOREIGN, "_set_tracing_state _tracer_set_force_outplace _tracer_set_get_unique_name_fn", NULL},
    {FOREIGN,
     "_functorch.push_dynamic_layer_stack _functorch._set_dynamic_layer_keys_included "
     "_functorch._set_vmap_fallback_enabled _functorch._set_vmap_fallback_warning_enabled "
     "_functorch.set_inplace_requires_grad_allowed _functorch.set_single_level_autograd_function_allowed "
     "_functorch.tls_set_vmap_excluded",
     NULL},

    /* These allow less precision, and do not ask for it. Native steps keep the full precision. */
    {IGNORED,
     "_set_float32_matmul_precision _set_fp32_precision_setter _set_onednn_allow_tf32 "
     "_set_cpu_allow_fp16_reduced_precision_reduction",
     NULL},
    /* These choose among torch's own kernels for one operator, which differ only in rounding. */
    {IGNORED, "_set_nnpack_enabled _set_mkldnn_deterministic", NULL},
    /* A plan asks for the number of threads on each run. */
    {IGNORED, "set_num_threads set_num_interop_threads", NULL},
    /* Only other devices read these. */
    {IGNORED,
     "_set_sdp_use_cudnn _set_sdp_use_fa3 _set_sdp_use_mem_efficient _set_sdp_use_overrideable "
     "_set_sdp_priority_order _set_rocm_fa_preferred_backend _set_blas_preferred_backend "
     "_set_linalg_preferred_backend _set_cublas_allow_bf16_reduced_precision_reduction "
     "_set_cublas_allow_fp16_accumulation _set_cublas_allow_fp16_reduced_precision_reduction "
     "_set_cublas_allow_tf32 _set_cublaslt_prefer_grouped_gemm _set_cudnn_allow_tf32 _set_cudnn_benchmark "
     "_set_cudnn_depthwise_kernel _set_cudnn_deterministic _set_cudnn_enabled "
     "_cudnn_set_conv_benchmark_empty_cache _set_miopen_immediate _set_sm_carveout_experimental "
     "_set_override_stale_capture_stream _set_warn_on_accumulate_grad_stream_mismatch "
     "_set_cached_tensors_enabled _set_only_lift_cpu_tensors set_autocast_ipu_enabled set_autocast_ipu_dtype "
     "set_autocast_xla_enabled set_autocast_xla_dtype",
     NULL},
    /* Calls on sparse and quantized tensors, and operators outside aten, are splits. */
    {IGNORED, "_set_check_sparse_tensor_invariants _set_qengine _set_autograd_fallback_mode", NULL},
    /* Results come from torch's allocator of the moment. */
    {IGNORED, "_set_default_mobile_cpu_allocator _unset_default_mobile_cpu_allocator", NULL},
    /* No operator reads these. */
    {IGNORED,
     "_set_backcompat_broadcast_warn _set_backcompat_keepdim_warn _set_graph_exec_group "
     "_set_generator_metaclass _set_print_stack_traces_on_fatal_signal _set_thread_name _set_worker_pids "
     "_set_worker_signal_handlers _set_graph_executor_optimize _debug_set_autodiff_subgraph_inlining "
     "_debug_set_fusion_group_inlining _enable_mobile_interface_call_export _logging_set_logger "
     "_set_should_use_format_with_string_table set_vital",
     NULL},
    /* A profile shows the steps that ran (run/profiling.h). */
    {IGNORED,
     "_autograd._enable_profiler _autograd._disable_profiler _autograd._enable_profiler_legacy "
     "_autograd._disable_profiler_legacy _autograd._enable_record_function "
     "_autograd._set_empty_test_observer",
     NULL},

    {OF_AN_OBJECT,
     "_set_conj _set_neg _set_tensor_metadata _set_value_trace _set_storage_access_error_msg "
     "_set_storage_data_ptr_access_error_msg _set_throw_on_mutable_data_ptr "
     "_set_warn_deprecated_on_mutable_data_ptr _dispatch_set_report_error_callback "
     "_autograd._set_creation_meta _autograd._unsafe_set_version_counter _functorch._maybe_unsafe_set_level",
     NULL},
};

enum { FLAG_COUNT = 8, DETERMINISTIC = 1 };

/* std::vector. */
typedef struct vector {
    void *begin, *end;
} vector;

/* libstdc++'s std::deque. */
typedef struct deque {
    void *blocks[2];
    struct {
        void *element, *block[3];
    } begin, end;
} deque;

static bool (*getters[FLAG_COUNT])(const void *context);
static const void *context;
static const bool *detects_anomalies;
static vector *(*node_hooks)(void); /* NULL before torch 2.14. */

bl_settings bl_settings_read(void) {
    unsigned flags = 0;
#pragma GCC unroll FLAG_COUNT
    for (int index = 0; index < FLAG_COUNT; index++)
        flags |= (unsigned)getters[index](context) << index;
    return (bl_settings){
        .overridden_kernels = bl_overrides_fingerprint(),
        .flags = (uint16_t)flags,
        .default_dtype = bl_torch.default_dtype(),
        .denormal_modes = bl_subnormal_modes(),
    };
}

bool bl_settings_are_deterministic(bl_settings settings) {
    return (settings.flags & DETERMINISTIC) != 0;
}

static bool has_saved_tensor_hooks(void) {
    const deque *hooks = bl_torch.saved_tensor_hooks();
    return hooks->begin.element != hooks->end.element;
}

bool bl_can_compile_gradients(void) {
    const vector *hooks = node_hooks != NULL ? node_hooks() : NULL;
    return !*detects_anomalies && !has_saved_tensor_hooks() && bl_torch.allows_saved_tensor_hooks() &&
           (hooks == NULL || hooks->begin == hooks->end);
}

bool bl_torch_is_autograd_watched(void) {
    return bl_is_grad_enabled() && !bl_can_compile_gradients();
}

PyObject *bl_call_without_node_hooks(PyObject *function) {
    vector none = {0}, *hooks = node_hooks != NULL ? node_hooks() : &none;
    void *end = hooks->end;
    hooks->end = hooks->begin;
    PyObject *result = PyObject_CallNoArgs(function);
    hooks->end = end;
    return result;
}

/* Does nothing if this release has no such function. */
static int classify(const char *path, bl_torch_callable kind) {
    PyObject *function = bl_torch_find(path);
    if (function == NULL && !PyErr_ExceptionMatches(PyExc_AttributeError))
        return -1;
    bl_clear_own_error();
    return function != NULL ? bl_callables_add(function, kind) : 0;
}

static int classify_setters(role kind, const char *names) {
    if (kind == MODELLED || kind == FOREIGN || kind == OF_AN_OBJECT)
        return 0;
    char path[96] = "_C.";
    size_t start = strlen(path);
    while ((names = bl_next_name(names, path + start, sizeof path - start)) != NULL) {
        if (classify(path, kind == REPLAYED ? BL_TORCH_THREAD_STATE : BL_TORCH_SETTER) < 0)
            return -1;
        if (kind == REPLAYED || strncmp(path + start, "_set_", strlen("_set_")) != 0)
            continue;
        /* Its getter, as `_get_qengine` is that of `_set_qengine`. */
        path[start + 1] = 'g';
        if (classify(path, BL_TORCH_SETTING) < 0)
            return -1;
    }
    return 0;
}

/* Steps a generator that says, in one state after another, whether there are saved-tensor hooks. */
static int probe_hooks(void) {
    PyObject *states = PyObject_CallMethod(bl_torch.probes, "sample_hooks", NULL), *has_hooks;
    bool matches = true;
    for (; states != NULL && (has_hooks = PyIter_Next(states)) != NULL; Py_DECREF(has_hooks))
        matches &= has_saved_tensor_hooks() == (has_hooks == Py_True);
    Py_XDECREF(states);
    if (PyErr_Occurred())
        return -1;
    return matches ? 0 : bl_torch_report_missing("its saved-tensor hooks");
}

int bl_settings_initialize(void) {
    int flag_count = 0;
    for (size_t index = 0; index < BL_COUNT_OF(rows); index++) {
        if (classify_setters(rows[index].role, rows[index].setters) < 0)
            return -1;
        if (rows[index].getter == NULL)
            continue;
        if (flag_count == FLAG_COUNT ||
            (*(void **)&getters[flag_count++] = bl_torch_symbol(rows[index].getter)) == NULL)
            return bl_torch_report_missing(rows[index].getter);
    }
    context = bl_torch.context();
    *(void **)&node_hooks = bl_torch_symbol("_ZN2at4impl17NodeCreationHooks13get_tls_stateEv");
    detects_anomalies = bl_torch_symbol("_ZN5torch8autograd11AnomalyMode8_enabledE");
    return detects_anomalies != NULL ? probe_hooks() : bl_torch_report_missing("its anomaly mode");
}

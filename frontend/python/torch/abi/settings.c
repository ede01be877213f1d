#include "frontend/python/torch/abi/settings.h"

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
} rows[] = {
    {GUARDED, "_set_deterministic_algorithms _set_deterministic_fill_uninitialized_memory _set_warnAlways"},
    /* These choose the operators that a call decomposes into, and so its strides, errors and derivatives. */
    {GUARDED,
     "_set_sdp_use_flash _set_sdp_use_math _set_math_sdp_allow_fp16_bf16_reduction _set_mkldnn_enabled"},
    {GUARDED, "_set_default_dtype _set_default_tensor_type"},
    {GUARDED, "set_flush_denormal _set_skip_next_torch_function"},
    /* Old forms of replayed setters. They warn. */
    {GUARDED, "set_autocast_cpu_enabled set_autocast_cpu_dtype set_autocast_gpu_dtype"},
    /* With the form of each DTensor, in _torch/wrappers.py. */
    {GUARDED, "_set_dtensor_allow_implicit_replication"},

    {GUARDED_FOR_GRADIENTS, "set_anomaly_enabled _autograd._push_node_creation_hook"},
    {GUARDED_FOR_GRADIENTS,
     "_autograd._push_saved_tensors_default_hooks _autograd._saved_tensors_hooks_disable "
     "_autograd._saved_tensors_hooks_enable _autograd._saved_tensors_hooks_set_tracing"},

    {REPLAYED, "_set_grad_enabled _set_fwd_grad_enabled _set_multithreading_enabled _set_view_replay_enabled "
               "_set_grad_layout_enforcement_enabled _set_torch_function_state"},
    {REPLAYED, "set_autocast_enabled set_autocast_dtype set_autocast_cache_enabled clear_autocast_cache"},
    {MODELLED, "_push_on_torch_function_stack"},

    {FOREIGN, "_push_on_torch_dispatch_stack _set_dispatch_mode _unset_dispatch_mode "
              "_dispatch_tls_set_dispatch_key_excluded _dispatch_tls_set_dispatch_key_included "
              "_set_meta_in_tls_dispatch_include"},
    {FOREIGN, "_set_tracing_state _tracer_set_force_outplace _tracer_set_get_unique_name_fn"},
    {FOREIGN,
     "_functorch.push_dynamic_layer_stack _functorch._set_dynamic_layer_keys_included "
     "_functorch._set_vmap_fallback_enabled _functorch._set_vmap_fallback_warning_enabled "
     "_functorch.set_inplace_requires_grad_allowed _functorch.set_single_level_autograd_function_allowed "
     "_functorch.tls_set_vmap_excluded"},

    /* These allow less precision, and do not ask for it. Native steps keep the full precision. */
    {IGNORED, "_set_float32_matmul_precision _set_fp32_precision_setter _set_onednn_allow_tf32 "
              "_set_cpu_allow_fp16_reduced_precision_reduction"},
    /* These choose among torch's own kernels for one operator, which differ only in rounding. */
    {IGNORED, "_set_nnpack_enabled _set_mkldnn_deterministic _set_native_aot_enabled "
              "_set_native_aot_unconditional_masked"},
    /* A plan asks for the number of threads on each run. */
    {IGNORED, "set_num_threads set_num_interop_threads"},
    /* Only other devices read these. */
    {IGNORED,
     "_set_sdp_use_cudnn _set_sdp_use_fa3 _set_sdp_use_fa4 _set_sdp_use_mem_efficient "
     "_set_sdp_use_overrideable "
     "_set_sdp_priority_order _set_rocm_fa_preferred_backend _set_blas_preferred_backend "
     "_set_linalg_preferred_backend _set_cublas_allow_bf16_reduced_precision_reduction "
     "_set_cublas_allow_fp16_accumulation _set_cublas_allow_fp16_reduced_precision_reduction "
     "_set_cublas_allow_tf32 _set_cublaslt_prefer_grouped_gemm _set_cudnn_allow_tf32 _set_cudnn_benchmark "
     "_set_cudnn_depthwise_kernel _set_cudnn_deterministic _set_cudnn_enabled "
     "_cudnn_set_conv_benchmark_empty_cache _set_miopen_immediate _set_sm_carveout_experimental "
     "_set_override_stale_capture_stream _set_warn_on_accumulate_grad_stream_mismatch "
     "_set_cached_tensors_enabled _set_only_lift_cpu_tensors set_autocast_ipu_enabled set_autocast_ipu_dtype "
     "set_autocast_xla_enabled set_autocast_xla_dtype"},
    /* Calls on sparse and quantized tensors, and operators outside aten, are splits. */
    {IGNORED, "_set_check_sparse_tensor_invariants _set_qengine _set_autograd_fallback_mode"},
    /* Results come from torch's allocator of the moment. */
    {IGNORED, "_set_default_mobile_cpu_allocator _unset_default_mobile_cpu_allocator"},
    /* No operator reads these. */
    {IGNORED,
     "_set_backcompat_broadcast_warn _set_backcompat_keepdim_warn _set_graph_exec_group "
     "_set_generator_metaclass _set_print_stack_traces_on_fatal_signal _set_thread_name _set_worker_pids "
     "_set_worker_signal_handlers _set_graph_executor_optimize _debug_set_autodiff_subgraph_inlining "
     "_debug_set_fusion_group_inlining _enable_mobile_interface_call_export _logging_set_logger "
     "_set_should_use_format_with_string_table set_vital _enable_fake_tensor_custom_op_profiles"},
    /* A profile shows the steps that ran (run/profiling.h). */
    {IGNORED, "_autograd._enable_profiler _autograd._disable_profiler _autograd._enable_profiler_legacy "
              "_autograd._disable_profiler_legacy _autograd._enable_record_function "
              "_autograd._set_empty_test_observer"},

    {OF_AN_OBJECT,
     "_set_conj _set_neg _set_tensor_metadata _set_value_trace _set_storage_access_error_msg "
     "_set_storage_data_ptr_access_error_msg _set_throw_on_mutable_data_ptr "
     "_set_warn_deprecated_on_mutable_data_ptr _dispatch_set_report_error_callback "
     "_autograd._set_creation_meta _autograd._unsafe_set_version_counter _functorch._maybe_unsafe_set_level "
     "_set_fake_constant _set_fake_device _set_fake_dispatch_keys _set_fake_item_memo _set_fake_sym_memo "
     "_set_real_tensor"},
};

enum { DETERMINISTIC = 1 }; /* The first flag. */

/* Every cached call makes several such calls, so they skip CPython's dispatch. An exception may be pending.
 */
static inline PyObject *call_getter(PyObject *getter) {
    if (PyCFunction_CheckExact(getter) && PyCFunction_GET_FLAGS(getter) == METH_NOARGS)
        return PyCFunction_GET_FUNCTION(getter)(PyCFunction_GET_SELF(getter), NULL);
    /* A later release may define it in another way. */
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *answer = PyObject_CallNoArgs(getter);
    PyErr_Restore(type, value, traceback);
    return answer;
}

static inline bool is_on(PyObject *getter) {
    PyObject *answer = call_getter(getter);
    Py_XDECREF(answer);
    return answer == Py_True;
}

bool bl_default_dtype(bl_dtype *dtype) {
    PyObject *answer = call_getter(bl_torch.default_dtype);
    bool is_known = bl_torch_dtype_of(answer, dtype);
    Py_XDECREF(answer);
    return is_known;
}

bl_settings bl_settings_read(void) {
    PyObject *getters[] = {bl_torch.is_deterministic,    bl_torch.only_warns,
                           bl_torch.fills_memory,        bl_torch.uses_flash_attention,
                           bl_torch.uses_math_attention, bl_torch.attends_in_halves,
                           bl_torch.uses_mkldnn,         bl_torch.warns_always};
    unsigned flags = 0;
    for (size_t index = 0; index < BL_COUNT_OF(getters); index++)
        flags |= (unsigned)is_on(getters[index]) << index;
    bl_dtype dtype;
    return (bl_settings){
        .overridden_kernels = bl_overrides_fingerprint(),
        .flags = (uint16_t)flags,
        .default_dtype = (int8_t)(bl_default_dtype(&dtype) ? (int)dtype : -1),
        .denormal_modes = bl_subnormal_modes(),
    };
}

bool bl_settings_are_deterministic(bl_settings settings) {
    return (settings.flags & DETERMINISTIC) != 0;
}

bool bl_can_compile_gradients(void) {
    return bl_part_is_on(BL_PART_GRADIENTS) && !is_on(bl_torch.detects_anomalies) &&
           !bl_has_saved_tensor_hooks() && bl_torch.allows_saved_tensor_hooks() && !bl_has_node_hooks();
}

const char *bl_why_gradients_are_eager(void) {
    return bl_part_is_on(BL_PART_GRADIENTS) ? "with autograd hooks or anomaly detection"
                                            : "which is turned off for this torch";
}

bool bl_torch_is_autograd_watched(void) {
    return bl_is_grad_enabled() && !bl_can_compile_gradients();
}

PyObject *bl_call_without_node_hooks(PyObject *function) {
    bl_cpp_vector none = {0}, *hooks = bl_torch.node_hooks != NULL ? bl_torch.node_hooks() : &none;
    void *end = hooks->end;
    hooks->end = hooks->begin;
    PyObject *result = PyObject_CallNoArgs(function);
    hooks->end = end;
    return result;
}

static int classify_setters(role kind, const char *names) {
    if (kind == MODELLED || kind == FOREIGN || kind == OF_AN_OBJECT)
        return 0;
    char path[96] = "_C.";
    size_t start = strlen(path);
    while ((names = bl_next_name(names, path + start, sizeof path - start)) != NULL) {
        if (bl_callables_add(path, kind == REPLAYED ? BL_TORCH_THREAD_STATE : BL_TORCH_SETTER) < 0)
            return -1;
        if (kind == REPLAYED || strncmp(path + start, "_set_", strlen("_set_")) != 0)
            continue;
        /* Its getter, as `_get_qengine` is that of `_set_qengine`. */
        path[start + 1] = 'g';
        if (bl_callables_add(path, BL_TORCH_SETTING) < 0)
            return -1;
    }
    return 0;
}

int bl_settings_initialize(void) {
    for (size_t index = 0; index < BL_COUNT_OF(rows); index++)
        if (classify_setters(rows[index].role, rows[index].setters) < 0)
            return -1;
    return 0;
}

#include "frontend/python/torch/abi/callables.h"

#include "frontend/python/cpython/signals.h"
#include "frontend/python/torch/abi/distributed.h"
#include "frontend/python/torch/abi/flatten.h"

/* Names are separated by spaces. A function and a method of one name are treated alike. */
static const struct {
    bl_treatment treatment;
    const char *names;
} treatment_rows[] = {
    {BL_TREAT_GUARDED, "dim ndim ndimension dtype device layout itemsize element_size is_floating_point "
                       "is_complex is_signed is_conj is_neg is_inference is_pinned get_device result_type "
                       "is_cpu is_cuda is_mtia is_xla is_xpu is_ipu is_mps is_maia is_vulkan is_meta "
                       "is_sparse is_sparse_csr is_mkldnn is_quantized is_nested is_distributed "
                       "_is_zerotensor _python_dispatch _has_symbolic_sizes_strides can_cast promote_types "
                       "_has_compatible_shallow_copy_type _is_functional_tensor _parse_to __instancecheck__ "
                       "is_batchedtensor is_functorch_wrapped_tensor"},
    {BL_TREAT_SIZES, "size shape sym_size"},
    {BL_TREAT_STRIDES, "stride sym_stride"},
    {BL_TREAT_LENGTH, "__len__"},
    {BL_TREAT_ELEMENT_COUNT, "numel nelement sym_numel"},
    {BL_TREAT_BYTE_COUNT, "nbytes"},
    {BL_TREAT_OFFSET, "storage_offset"},
    {BL_TREAT_CONTIGUITY, "is_contiguous"},
    {BL_TREAT_REQUIRES_GRAD, "requires_grad"},
    {BL_TREAT_HISTORY, "grad_fn is_leaf retains_grad output_nr"},
    {BL_TREAT_ALIAS, "data as_subclass _make_subclass"},
    {BL_TREAT_LITERAL, "tensor as_tensor asarray new_tensor from_numpy"},
    {BL_TREAT_LEGACY, "new"},
    {BL_TREAT_SUBSCRIPT, "__getitem__ __setitem__"},
    {BL_TREAT_PYTHON_KERNEL,
     "torchao.choose_qparams_affine torchao.quantize_affine torchao.dequantize_affine"},
    {BL_TREAT_MULTINOMIAL, "multinomial"},
    {BL_TREAT_ONE_HOT, "one_hot"},
    {BL_TREAT_QUANTILE, "quantile nanquantile"},
    {BL_TREAT_REPLAY, "transformers.grouped_mm_fallback"},
    {BL_TREAT_STRIDED, "as_strided as_strided_ as_strided_copy as_strided_scatter"},
    {BL_TREAT_DROPOUT,
     "dropout dropout_ feature_dropout feature_dropout_ alpha_dropout feature_alpha_dropout "
     "scaled_dot_product_attention long_multi_head_attention lstm gru rnn_tanh rnn_relu"},
    {BL_TREAT_STATISTICS, "batch_norm instance_norm native_batch_norm _native_batch_norm_legit "
                          "_batch_norm_impl_index _batch_norm_with_update"},
    {BL_TREAT_SET_REQUIRES_GRAD, "requires_grad_"},
    {BL_TREAT_LEVEL,
     "_grad_increment_nesting _grad_decrement_nesting _vmap_increment_nesting "
     "_vmap_decrement_nesting get_inplace_requires_grad_allowed set_inplace_requires_grad_allowed "
     "_saved_tensors_hooks_disable _saved_tensors_hooks_enable "
     "_saved_tensors_hooks_get_disabled_error_message"},
    {BL_TREAT_BRANCH, "__bool__ __nonzero__ is_nonzero"},
    {BL_TREAT_NUMBER, "item __int__ __long__ __index__ __float__ __complex__ equal allclose "
                      "_pack_padded_sequence _pad_packed_sequence"},
    {BL_TREAT_ESCAPE, "tolist numpy data_ptr const_data_ptr untyped_storage apply_ map_ map2_ retain_grad "
                      "_cdata _backward_hooks _post_accumulate_grad_hooks _use_count _fix_weakref "
                      "frombuffer _from_blob"},
    {BL_TREAT_OPAQUE,
     "set_ detach_ is_set_to _is_view _base _version grad _grad _grad_fn grad_dtype name "
     "volatile _view_func _view_func_unsafe _rev_view_func_unsafe _make_wrapper_subclass "
     "_dtensor__new__ __new__ __delitem__ _lazy_clone pin_memory record_stream "
     "batch_norm_update_stats fused_moving_avg_obs_fake_quant _fused_moving_avg_obs_fq_helper "
     "rrelu_with_noise rrelu_with_noise_ _make_dual _unpack_dual"},
    {BL_TREAT_IRREVERSIBLE, "_print"},
};

/* Callables that a program may call, by their paths from the torch module. None has to exist: one that has
 * been renamed is an unknown function, and breaks the graph. Each list ends with NULL. */
static const struct {
    bl_torch_callable kind;
    const char *const *paths;
} callable_rows[] = {
    {BL_TORCH_OPERATOR, (const char *const[]){"Size", "Size.numel", "Tensor._make_subclass",
                                              "Tensor._make_wrapper_subclass", "Tensor._dtensor__new__",
                                              "Tensor.__base__.__new__", "autograd.Variable.__new__", NULL}},
    /* What the transforms of torch.func are written with. See record/transforms.h. */
    {BL_TORCH_OPERATOR,
     (const char *const[]){
         "_C._functorch._add_batch_dim", "_C._functorch._remove_batch_dim", "_C._functorch._wrap_for_grad",
         "_C._functorch._unwrap_for_grad", "_C._functorch.is_batchedtensor",
         "_C._functorch.is_functorch_wrapped_tensor", "_C._functorch._grad_increment_nesting",
         "_C._functorch._grad_decrement_nesting", "_C._functorch._vmap_increment_nesting",
         "_C._functorch._vmap_decrement_nesting", "_C._functorch.get_inplace_requires_grad_allowed",
         "_C._functorch.set_inplace_requires_grad_allowed", "_C._autograd._saved_tensors_hooks_disable",
         "_C._autograd._saved_tensors_hooks_enable",
         "_C._autograd._saved_tensors_hooks_get_disabled_error_message", NULL}},
    /* Beside the setters that settings.c says are replayed. */
    {BL_TORCH_THREAD_STATE, (const char *const[]){"device",
                                                  "finfo",
                                                  "iinfo",
                                                  "is_grad_enabled",
                                                  "is_inference_mode_enabled",
                                                  "get_default_dtype",
                                                  "_C._get_default_device",
                                                  "_C._is_fwd_grad_enabled",
                                                  "_C._is_multithreading_enabled",
                                                  "_C._is_view_replay_enabled",
                                                  "is_autocast_enabled",
                                                  "get_autocast_dtype",
                                                  "is_autocast_cache_enabled",
                                                  "autocast_increment_nesting",
                                                  "autocast_decrement_nesting",
                                                  "_C._is_any_autocast_enabled",
                                                  "_C._is_autocast_available",
                                                  "_C._autocast_supported_devices",
                                                  "_C._get_tracing_state",
                                                  "_C._is_tracing",
                                                  "_C._len_torch_dispatch_stack",
                                                  "_C._are_functorch_transforms_active",
                                                  "_C._functorch.peek_interpreter_stack",
                                                  "_C._functorch.maybe_current_level",
                                                  "_C._is_torch_function_enabled",
                                                  "_C._is_torch_function_all_disabled",
                                                  "_C._get_torch_function_state",
                                                  "_C._log_api_usage_once",
                                                  "_C.DisableTorchFunction",
                                                  "_C.DisableTorchFunction.__enter__",
                                                  "_C.DisableTorchFunction.__exit__",
                                                  "_C.DisableTorchFunctionSubclass",
                                                  "_C.DisableTorchFunctionSubclass.__enter__",
                                                  "_C.DisableTorchFunctionSubclass.__exit__",
                                                  "_C._InferenceMode",
                                                  "_C._InferenceMode.__enter__",
                                                  "_C._InferenceMode.__exit__",
                                                  NULL}},
    {BL_TORCH_SETTING, (const char *const[]){"get_num_threads",
                                             "get_num_interop_threads",
                                             "is_anomaly_enabled",
                                             "_C._get_cudnn_enabled",
                                             "_C._get_mkldnn_enabled",
                                             "_C._get_deterministic_algorithms",
                                             "_C._get_deterministic_algorithms_warn_only",
                                             "_C._get_cudnn_deterministic",
                                             "_C._get_cudnn_benchmark",
                                             "_C._get_float32_matmul_precision",
                                             "_C._get_flash_sdp_enabled",
                                             "_C._get_math_sdp_enabled",
                                             "_C._get_mem_efficient_sdp_enabled",
                                             "_C._get_cudnn_sdp_enabled",
                                             "_C._get_privateuse1_backend_name",
                                             "_C._get_warnAlways",
                                             "_C._autograd._profiler_enabled",
                                             "is_anomaly_check_nan_enabled",
                                             "_C._get_overrideable_sdp_enabled",
                                             "_C._mtia_isBuilt",
                                             NULL}},
};

/* Every C function in these is an operator. */
static const char *const operator_modules[] = {"torch._C._nn", "torch._C._linalg", "torch._C._fft",
                                               "torch._C._special", "torch._C._sparse"};
static const char registered_prefix[] = "torch._ops.";

static PyObject *treatments; /* By name. */
static bl_map kinds;         /* By address. The keys are immortal. */

const char *bl_next_name(const char *text, char *name, size_t capacity) {
    int length = (int)strcspn(text, " ");
    if (length == 0)
        return NULL;
    (void)snprintf(name, capacity, "%.*s", length, text);
    return text + length + (text[length] == ' ');
}

static PyObject *without_binding(PyObject *callable) {
    return PyInstanceMethod_Check(callable) ? PyInstanceMethod_GET_FUNCTION(callable) : callable;
}

/* The reference is never released. */
static int add_callable(PyObject *callable, bl_torch_callable kind) {
    if (bl_map_set(&kinds, (uintptr_t)without_binding(callable), (void *)(intptr_t)kind))
        return 0;
    PyErr_NoMemory();
    return -1;
}

int bl_callables_add(const char *path, bl_torch_callable kind) {
    PyObject *callable = bl_torch_find(path);
    if (callable == NULL && !PyErr_ExceptionMatches(PyExc_AttributeError))
        return -1;
    bl_clear_own_error();
    return callable != NULL ? add_callable(callable, kind) : 0;
}

/* The list is never released, which keeps the addresses valid. */
static int add_placement_functions(void) {
    PyObject *functions = PyObject_CallMethod(bl_torch.wrappers, "placement_functions", NULL);
    for (Py_ssize_t index = 0; functions != NULL && index < PyList_GET_SIZE(functions); index++) {
        if (add_callable(PyList_GET_ITEM(functions, index), BL_TORCH_THREAD_STATE) < 0)
            return -1;
    }
    return functions != NULL ? 0 : -1;
}

int bl_callables_initialize(void) {
    char name[64];
    Py_XSETREF(treatments, PyDict_New());
    if (treatments == NULL)
        return -1;
    for (size_t row = 0; row < BL_COUNT_OF(treatment_rows); row++) {
        for (const char *rest = treatment_rows[row].names; (rest = bl_next_name(rest, name, sizeof name));) {
            PyObject *number = PyLong_FromLong(treatment_rows[row].treatment);
            int status = number != NULL ? PyDict_SetItemString(treatments, name, number) : -1;
            Py_XDECREF(number);
            if (status < 0)
                return -1;
        }
    }
    for (size_t row = 0; row < BL_COUNT_OF(callable_rows); row++) {
        for (const char *const *path = callable_rows[row].paths; *path != NULL; path++) {
            if (bl_callables_add(*path, callable_rows[row].kind) < 0)
                return -1;
        }
    }
    return add_placement_functions();
}

static const char *module_of(PyObject *function) {
    PyObject *module = ((PyCFunctionObject *)function)->m_module;
    const char *text = module != NULL && PyUnicode_CheckExact(module) ? PyUnicode_AsUTF8(module) : "";
    if (text == NULL)
        bl_clear_own_error();
    return text != NULL ? text : "";
}

static const char *function_name(PyObject *function) {
    return ((PyCFunctionObject *)function)->m_ml->ml_name;
}

/* What an overload or a packet of torch.ops calls. */
static bool is_registered_function(PyObject *function) {
    return strncmp(module_of(function), registered_prefix, sizeof registered_prefix - 1) == 0;
}

static bool is_operator_function(PyObject *function) {
    const char *module = module_of(function);
    for (size_t index = 0; index < BL_COUNT_OF(operator_modules); index++) {
        if (strcmp(module, operator_modules[index]) == 0)
            return true;
    }
    /* These are static methods, which keep their class where others keep `self`. */
    return ((PyCFunctionObject *)function)->m_self == (PyObject *)Py_TYPE(bl_torch.functions) ||
           is_registered_function(function);
}

static bool is_registered_object(PyObject *callable) {
    return PyObject_TypeCheck(callable, (PyTypeObject *)bl_torch.overload_class) ||
           PyObject_TypeCheck(callable, (PyTypeObject *)bl_torch.packet_class);
}

static bool is_descriptor(PyObject *callable) {
    return Py_IS_TYPE(callable, &PyMethodDescr_Type) || Py_IS_TYPE(callable, &PyWrapperDescr_Type) ||
           Py_IS_TYPE(callable, &PyGetSetDescr_Type);
}

/* torch.FloatTensor and its siblings. */
static bool is_tensor_type(PyObject *callable) {
    return (PyObject *)Py_TYPE(callable) == bl_torch.tensor_type_class;
}

bl_torch_callable bl_torch_classify(PyObject *callable) {
    bl_torch_callable kind =
        (bl_torch_callable)(intptr_t)bl_map_get(&kinds, (uintptr_t)without_binding(callable));
    if (kind != BL_TORCH_UNKNOWN)
        return kind;
    if (PyFunction_Check(callable))
        return bl_is_dtensor_function(callable) && bl_part_is_on(BL_PART_DTENSOR) &&
                       bl_part_is_on(BL_PART_WRAPPERS)
                   ? BL_TORCH_OPERATOR
                   : BL_TORCH_UNKNOWN;
    if (is_tensor_type(callable))
        return BL_TORCH_OPERATOR;
    if (PyType_Check(callable))
        return bl_is_placement_class((PyTypeObject *)callable) ? BL_TORCH_THREAD_STATE : BL_TORCH_UNKNOWN;
    bool is_operator = is_descriptor(callable) ? (PyObject *)PyDescr_TYPE(callable) == bl_torch.tensor_base
                       : PyCFunction_Check(callable) ? is_operator_function(callable)
                                                     : is_registered_object(callable);
    return is_operator ? BL_TORCH_OPERATOR : BL_TORCH_UNKNOWN;
}

/* Writes "namespace.name", with or without an overload after it. */
static void name_registered(PyObject *callable, char *name, size_t capacity) {
    if (PyCFunction_Check(callable)) {
        const char *space = strrchr(module_of(callable), '.');
        PyObject *own = PyObject_GetAttrString(callable, "__name__");
        const char *text = own != NULL ? PyUnicode_AsUTF8(own) : NULL;
        (void)snprintf(name, capacity, "%s.%s", space != NULL ? space + 1 : "", text ? text : "");
        Py_XDECREF(own);
    } else {
        PyObject *whole = PyObject_Str(callable);
        const char *text = whole != NULL ? PyUnicode_AsUTF8(whole) : NULL;
        (void)snprintf(name, capacity, "%s", text != NULL ? text : "");
        Py_XDECREF(whole);
    }
    bl_clear_own_error();
}

static bl_treatment treatment_of(const char *name, bl_treatment otherwise) {
    PyObject *number = PyDict_GetItemString(treatments, name);
    return number != NULL ? (bl_treatment)PyLong_AsLong(number) : otherwise;
}

/* What follows "aten." or "brushless.", or either without its dot. NULL for any other namespace, whose
 * operators might do anything. */
static const char *after_known_namespace(const char *name) {
    static const char *const spaces[] = {"aten", "brushless"};
    size_t length = strcspn(name, ".");
    for (size_t index = 0; index < BL_COUNT_OF(spaces); index++)
        if (strlen(spaces[index]) == length && strncmp(name, spaces[index], length) == 0)
            return name + length + (name[length] == '.');
    return NULL;
}

bool bl_is_known_operator(const char *space, const char *name) {
    char path[64];
    (void)snprintf(path, sizeof path, "%s.%s", space, name);
    return after_known_namespace(space) != NULL ||
           treatment_of(path, BL_TREAT_IRREVERSIBLE) == BL_TREAT_REPLAY;
}

bl_treatment bl_callable_treatment(PyObject *callable, char *name, size_t capacity) {
    if (callable == bl_torch.new_tensor || callable == bl_torch.new_variable) {
        (void)snprintf(name, capacity, "%s", callable == bl_torch.new_tensor ? "Tensor" : "Variable");
        return callable == bl_torch.new_tensor ? BL_TREAT_LEGACY : BL_TREAT_ALIAS;
    }
    if (callable == bl_torch.join) {
        (void)snprintf(name, capacity, "an autograd.Function");
        return BL_TREAT_JOIN;
    }
    if (is_descriptor(callable)) {
        (void)snprintf(name, capacity, "%s", PyUnicode_AsUTF8(PyDescr_NAME(callable)));
        if ((PyObject *)PyDescr_TYPE(callable) == bl_torch.size_class)
            return BL_TREAT_SIZE_PRODUCT;
    } else if (PyFunction_Check(callable)) {
        (void)snprintf(name, capacity, "%s",
                       PyUnicode_AsUTF8(((PyCodeObject *)PyFunction_GET_CODE(callable))->co_qualname));
        return bl_is_dtensor_function(callable) ? BL_TREAT_CONSTRUCT : treatment_of(name, BL_TREAT_REPLAY);
    } else if (PyType_Check(callable)) {
        (void)snprintf(name, capacity, "%s", ((PyTypeObject *)callable)->tp_name);
        if (callable == bl_torch.size_class)
            return BL_TREAT_MAKE_SIZE;
        if (is_tensor_type(callable))
            return BL_TREAT_LEGACY;
        return bl_is_pure_wrapper((PyTypeObject *)callable) ? BL_TREAT_CONSTRUCT : BL_TREAT_OPAQUE;
    } else if (PyCFunction_Check(callable) && !is_registered_function(callable)) {
        (void)snprintf(name, capacity, "%s", function_name(callable));
    } else {
        name_registered(callable, name, capacity);
        const char *rest = after_known_namespace(name);
        if (rest == NULL)
            return treatment_of(name, BL_TREAT_IRREVERSIBLE);
        memmove(name, rest, strlen(rest) + 1);
        name[strcspn(name, ".")] = '\0';
        /* Without a name, nothing says what a host call would write. */
        if (name[0] == '\0')
            return BL_TREAT_OPAQUE;
    }
    return treatment_of(name, BL_TREAT_REPLAY);
}

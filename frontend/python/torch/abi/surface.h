/* Everything that brushless relies on below torch's public API. Each row says which part (parts.h) is turned
 * off if its probe fails, and ANY_RELEASE if the code does without it.
 *
 *     row                                what it is                       its probe
 *     OBJECT(part, field, path)          an object that C code uses       it is looked up
 *     NAME(part, path)                   one that is used by its name     it is looked up
 *     SYMBOL(part, field, name, type)    an exported symbol               dlsym finds it
 *     LAYOUT(part, name, probe)          a C++ class that api.h copies    samples are read both ways
 *     ATTRIBUTE(part, path)              one that only instances have     its module's code uses it
 *     FUNCTION(part, path)               Python that has a rule           its module defines it
 *
 * The first compiled call runs the first four kinds, in this order. The others would take it too long, so the
 * self-test runs those. That also tests what the rows do, which no probe can: see brushless/_self_test.
 * test_torch_api.py keeps the table whole, and scripts/break_torch.py breaks each row.
 *
 * A C function that is only recognized when a program calls it has no row, since it need not exist. */
#ifndef BL_FRONTEND_PYTHON_TORCH_ABI_SURFACE_H
#define BL_FRONTEND_PYTHON_TORCH_ABI_SURFACE_H

#define BL_LOCAL_KEYS_SYMBOL "_ZN3c104impl26raw_local_dispatch_key_setE"

/* clang-format off */
#define BL_TORCH_SURFACE(OBJECT, NAME, SYMBOL, LAYOUT, ATTRIBUTE, FUNCTION) \
    OBJECT(CALLS, functions, "torch._C:_VariableFunctions") \
    OBJECT(CALLS, from_dlpack, "torch._C:_from_dlpack") \
    OBJECT(CALLS, make_wrapper, "torch:Tensor._make_wrapper_subclass") \
    OBJECT(CALLS, make_subclass, "torch:Tensor._make_subclass") \
    OBJECT(CALLS, swap_impl, "torch._C:_swap_tensor_impl") \
    OBJECT(CALLS, is_view, "torch:Tensor._is_view") \
    OBJECT(CALLS, set_conjugate, "torch._C:_set_conj") \
    OBJECT(CALLS, push_dispatch_mode, "torch._C:_push_on_torch_dispatch_stack") \
    OBJECT(CALLS, pop_dispatch_mode, "torch._C:_pop_torch_dispatch_stack") \
    OBJECT(CALLS, library_kernels, "torch.library:_impls") \
    OBJECT(CHECKPOINT, hide_saved_hooks, "torch._C:_autograd._saved_tensors_hooks_set_tracing") \
    /* The public getters of these settings are Python, which a check cannot run. */ \
    OBJECT(CALLS, is_deterministic, "torch._C:_get_deterministic_algorithms") \
    OBJECT(CALLS, only_warns, "torch._C:_get_deterministic_algorithms_warn_only") \
    OBJECT(CALLS, fills_memory, "torch._C:_get_deterministic_fill_uninitialized_memory") \
    OBJECT(CALLS, uses_flash_attention, "torch._C:_get_flash_sdp_enabled") \
    OBJECT(CALLS, uses_math_attention, "torch._C:_get_math_sdp_enabled") \
    OBJECT(CALLS, attends_in_halves, "torch._C:_get_math_sdp_allow_fp16_bf16_reduction") \
    OBJECT(CALLS, uses_mkldnn, "torch._C:_get_mkldnn_enabled") \
    OBJECT(CALLS, warns_always, "torch._C:_get_warnAlways") \
    \
    /* For the probes. */ \
    NAME(CALLS, "torch:Tensor._version") \
    NAME(CALLS, "torch:ops.aten._lazy_clone.default") \
    NAME(CALLS, "torch._C:DispatchKeySet.raw_repr") \
    NAME(CALLS, "torch._C:_dispatch_keys") \
    NAME(CALLS, "torch._C:_parse_dispatch_key") \
    NAME(CALLS, "torch._C:_len_torch_dispatch_stack") \
    /* For the replay. */ \
    NAME(CALLS, "torch._C:Argument.default_value") \
    NAME(CALLS, "torch._C:Argument.is_out") \
    NAME(CALLS, "torch._C:Argument.is_write") \
    NAME(CALLS, "torch._C:Argument.name") \
    NAME(CALLS, "torch._C:Argument.real_type") \
    NAME(CALLS, "torch._C:FunctionSchema.arguments") \
    NAME(CALLS, "torch._C:FunctionSchema.is_mutable") \
    NAME(CALLS, "torch._C:DispatchKey") \
    NAME(CALLS, "torch:ops.aten.add.Tensor._op_dk") \
    NAME(CALLS, "torch:ops.aten.add.Tensor._schema") \
    NAME(CALLS, "torch:_safe_softmax") \
    NAME(CALLS, "torch:_fused_sdp_choice") \
    NAME(CALLS, "torch:_assert_async") \
    NAME(CALLS, "torch:ops.aten._unsafe_view") \
    /* For the recorder, which keeps its own stack of torch function modes. */ \
    NAME(CALLS, "torch._C:DisableTorchFunction") \
    NAME(CALLS, "torch._C:DisableTorchFunctionSubclass") \
    NAME(CALLS, "torch._C:_get_function_stack_at") \
    NAME(CALLS, "torch._C:_pop_torch_function_stack") \
    NAME(CALLS, "torch._C:_push_on_torch_function_stack") \
    NAME(CALLS, "torch._C:_disabled_torch_function_impl") \
    NAME(CALLS, "torch._C:_dynamo.eval_frame.set_eval_frame") \
    NAME(CALLS, "torch.autograd.forward_ad:_current_level") \
    /* For the nodes of compiled gradients. */ \
    NAME(CALLS, "torch._C:_FunctionBase.apply") /* Our modules read it when they are imported. */ \
    NAME(CALLS, "torch._C:_functorch.peek_interpreter_stack") \
    NAME(GRADIENTS, "torch._C:_autograd._get_current_graph_task_keep_graph") \
    NAME(GRADIENTS, "torch.autograd:Variable._execution_engine.is_checkpoint_valid") \
    NAME(GRADIENTS, "torch.autograd:Variable._execution_engine.run_backward") \
    NAME(GRADIENTS, "torch._C:_autograd._get_creation_meta") \
    NAME(GRADIENTS, "torch._C:_autograd._set_creation_meta") \
    NAME(GRADIENTS, "torch._C:_DisableTorchDispatch") \
    NAME(GRADIENTS, "torch._C:_will_engine_execute_node") \
    NAME(GRADIENTS, "torch._C:_autograd._top_saved_tensors_default_hooks") \
    NAME(GRADIENTS, "torch._C:_functorch.pop_dynamic_layer_stack") \
    NAME(GRADIENTS, "torch._C:_functorch.push_dynamic_layer_stack") \
    /* For one part each. */ \
    NAME(CUSTOM_FUNCTIONS, "torch._C:_FunctionBase.apply") \
    NAME(DTENSOR, "torch._C:_get_dispatch_mode") \
    NAME(DTENSOR, "torch._C:_TorchDispatchModeKey.FAKE") \
    NAME(CHECKPOINT, "torch._C:_get_dispatch_stack_at") \
    NAME(MODES, "torch:device.__enter__") \
    NAME(MODES, "torch:device.__exit__") \
    NAME(MODES, "torch.utils._device:DeviceContext") \
    NAME(OPTIMIZERS, "torch._C:_group_tensors_by_device_and_dtype") \
    NAME(TRANSFORMS, "torch.autograd.function:custom_function_call") \
    NAME(TRANSFORMS, "torch._C:_functorch.maybe_get_bdim") \
    NAME(TRANSFORMS, "torch._C:_functorch.maybe_get_level") \
    NAME(TRANSFORMS, "torch._C:_autograd._saved_tensors_hooks_disable") \
    NAME(TRANSFORMS, "torch._C:_autograd._saved_tensors_hooks_enable") \
    NAME(TRANSFORMS, "torch._C:_autograd._saved_tensors_hooks_get_disabled_error_message") \
    NAME(CONTROL_FLOW, "torch._C:_dispatch_has_kernel_for_dispatch_key") \
    NAME(CONTROL_FLOW, "torch.utils._pytree:tree_flatten") \
    NAME(CONTROL_FLOW, "torch.utils._pytree:tree_leaves") \
    NAME(CONTROL_FLOW, "torch.utils._pytree:tree_unflatten") \
    NAME(ENCODER, "torch.nn.modules.module:_global_forward_hooks") \
    NAME(ENCODER, "torch.nn.modules.module:_global_forward_pre_hooks") \
    NAME(FREEZE, "torch._C:_dispatch_library") \
    NAME(ANY_RELEASE, "torch:Generator._cdata") /* run/masks.c tests its layout when it first draws. */ \
    NAME(ANY_RELEASE, "torch.nn.functional:_in_projection_packed") /* For quantized attention. */ \
    NAME(ANY_RELEASE, "torch._C:_set_throw_on_mutable_data_ptr") /* For quantized weights. */ \
    NAME(ANY_RELEASE, "torch.autograd.profiler:_is_profiler_enabled") \
    NAME(ANY_RELEASE, "torch._C:_is_grad_layout_enforcement_enabled") /* One more autograd flag. */ \
    NAME(ANY_RELEASE, "torch._C:_get_dtensor_allow_implicit_replication") /* Part of a DTensor's form. */ \
    NAME(ANY_RELEASE, "torch._C:_distributed") /* DTensor's placements. */ \
    NAME(ANY_RELEASE, "torch:ops._c10d_functional.wait_tensor") /* Its collectives. */ \
    NAME(ANY_RELEASE, "torch.autograd.function:_bind_default_args") /* With it, `apply` is all in C. */ \
    \
    /* None of these throws a C++ exception. The first ten are of torch's stable C interface. */ \
    SYMBOL(CALLS, empty_strided, "aoti_torch_empty_strided", \
           int32_t(int64_t, const int64_t *, const int64_t *, int32_t, int32_t, int32_t, bl_tensor_handle *)) \
    SYMBOL(CALLS, from_memory, "aoti_torch_create_tensor_from_blob", \
           int32_t(void *, int64_t, const int64_t *, const int64_t *, int64_t, int32_t, int32_t, int32_t, \
                   bl_tensor_handle *)) \
    SYMBOL(CALLS, reinterpret, "aoti_torch__reinterpret_tensor", \
           int32_t(bl_tensor_handle, int64_t, const int64_t *, const int64_t *, int64_t, bl_tensor_handle *)) \
    SYMBOL(CALLS, release, "aoti_torch_delete_tensor_object", int32_t(bl_tensor_handle)) \
    SYMBOL(CALLS, begin_range, "aoti_record_function_start", \
           int32_t(const char *, void *, void *, uint64_t, void **)) \
    SYMBOL(CALLS, end_range, "aoti_record_function_end", int32_t(void *)) \
    SYMBOL(CALLS, parallel_for, "torch_parallel_for", \
           int32_t(int64_t, int64_t, int64_t, void (*)(int64_t, int64_t, void *), void *)) \
    SYMBOL(CALLS, thread_count, "torch_get_num_threads", int32_t(uint32_t *)) \
    SYMBOL(CALLS, grad_mode, "aoti_torch_grad_mode_is_enabled", bool(void)) \
    SYMBOL(CALLS, set_grad_mode, "aoti_torch_grad_mode_set_enabled", void(bool)) \
    SYMBOL(CALLS, wrap, "_Z16THPVariable_WrapRKN2at10TensorBaseE", PyObject *(bl_tensor_handle)) \
    SYMBOL(CALLS, wrap_as, "_Z16THPVariable_WrapRKN2at10TensorBaseEP11_typeobject", \
           PyObject *(bl_tensor_handle, PyTypeObject *)) \
    SYMBOL(CALLS, requires_grad, "_ZNK3c1010TensorImpl13requires_gradEv", bool(const bl_tensor_impl *)) \
    /* What every cached call compares. */ \
    SYMBOL(CALLS, first_local_keys, BL_LOCAL_KEYS_SYMBOL, bl_local_keys) \
    SYMBOL(CALLS, autograd_state, "_ZN3c1013AutogradState13get_tls_stateEv", uint8_t *(void)) \
    SYMBOL(CALLS, function_state, "_ZN2at4impl22PythonTorchFunctionTLS9get_stateEv", bl_function_state *(void)) \
    SYMBOL(CALLS, autocast_dtype, "_ZN2at8autocast18get_autocast_dtypeEN3c1010DeviceTypeE", int8_t(int8_t)) \
    SYMBOL(CALLS, set_autocast_dtype, "_ZN2at8autocast18set_autocast_dtypeEN3c1010DeviceTypeENS1_10ScalarTypeE", \
           void(int8_t, int8_t)) \
    SYMBOL(CALLS, autocast_caches, "_ZN2at8autocast25is_autocast_cache_enabledEv", bool(void)) \
    SYMBOL(CALLS, set_autocast_caches, "_ZN2at8autocast26set_autocast_cache_enabledEb", void(bool)) \
    SYMBOL(CALLS, enter_autocast, "_ZN2at8autocast17increment_nestingEv", int(void)) \
    SYMBOL(CALLS, leave_autocast, "_ZN2at8autocast17decrement_nestingEv", int(void)) \
    SYMBOL(GRADIENTS, saved_tensor_hooks, "_ZN2at23SavedTensorDefaultHooks13get_tls_stateEv", bl_cpp_deque *(void)) \
    SYMBOL(GRADIENTS, allows_saved_tensor_hooks, "_ZN2at23SavedTensorDefaultHooks10is_enabledEv", bool(void)) \
    /* From 2.14 and 2.13 on. A probe below and the self-test tell whether they should be there. */ \
    SYMBOL(ANY_RELEASE, node_hooks, "_ZN2at4impl17NodeCreationHooks13get_tls_stateEv", bl_cpp_vector *(void)) \
    SYMBOL(ANY_RELEASE, copy_on_write, "_ZN3c104impl3cow15materialize_cowEPNS_11StorageImplE", \
           void(bl_storage_impl *)) \
    \
    LAYOUT(CALLS, "its thread-local state", probe_thread_state) \
    LAYOUT(CALLS, "the layout of a tensor", probe_tensors) \
    LAYOUT(CALLS, "the flags of a tensor", probe_keys) \
    LAYOUT(CALLS, "the numbers of its dtypes", probe_dtypes) \
    LAYOUT(GRADIENTS, "its saved-tensor hooks", probe_saved_tensor_hooks) \
    LAYOUT(GRADIENTS, "its node creation hooks", probe_node_hooks) \
    LAYOUT(ANY_RELEASE, "the layout of a storage", probe_materializers) \
    \
    ATTRIBUTE(ENCODER, "torch.nn.modules.module:_forward_hooks") \
    ATTRIBUTE(ENCODER, "torch.nn.modules.module:_forward_pre_hooks") \
    ATTRIBUTE(DTENSOR, "torch.distributed.tensor._api:_spec") \
    \
    FUNCTION(CALLS, "torch._tensor_str:set_printoptions") \
    FUNCTION(CHECKPOINT, "torch.utils.checkpoint:checkpoint") \
    FUNCTION(CHECKPOINT, "torch.utils.checkpoint:_CachingTorchDispatchMode") \
    FUNCTION(CHECKPOINT, "torch.utils.checkpoint:_CachedTorchDispatchMode") \
    FUNCTION(ANY_RELEASE, "torch.utils.checkpoint:_checkpoint_without_reentrant_generator") /* Or `_impl`. */ \
    FUNCTION(OPTIMIZERS, "torch.optim._adafactor:_single_tensor_adafactor") \
    FUNCTION(OPTIMIZERS, "torch.optim._adafactor:_multi_tensor_adafactor") \
    FUNCTION(OPTIMIZERS, "torch.autograd.profiler:record_function.__init__") \
    FUNCTION(OPTIMIZERS, "torch.autograd.profiler:record_function.__enter__") \
    FUNCTION(TRANSFORMS, "torch._functorch.apis:vmap.<locals>.wrapped") \
    FUNCTION(TRANSFORMS, "torch._functorch.apis:grad.<locals>.wrapper") \
    FUNCTION(TRANSFORMS, "torch._functorch.apis:grad_and_value.<locals>.wrapper") \
    FUNCTION(TRANSFORMS, "torch._functorch.eager_transforms:jacrev.<locals>.wrapper_fn") \
    FUNCTION(TRANSFORMS, "torch._functorch.eager_transforms:vjp") \
    FUNCTION(TRANSFORMS, "torch._functorch.eager_transforms:_vjp_with_argnums.<locals>.wrapper") \
    FUNCTION(TRANSFORMS, "torch._functorch.eager_transforms:_autograd_grad") \
    FUNCTION(TRANSFORMS, "torch._functorch.eager_transforms:jvp") \
    FUNCTION(TRANSFORMS, "torch._functorch.eager_transforms:jacfwd.<locals>.wrapper_fn") \
    FUNCTION(TRANSFORMS, "torch._functorch.eager_transforms:linearize") \
    FUNCTION(TRANSFORMS, "torch._functorch.eager_transforms:functionalize.<locals>.wrapped") \
    FUNCTION(TRANSFORMS, "torch._functorch.autograd_function:CustomFunctionHigherOrderOperator.__call__") \
    FUNCTION(CONTROL_FLOW, "torch._higher_order_ops.cond:cond") \
    FUNCTION(CONTROL_FLOW, "torch._higher_order_ops.cond:CondOp.__call__") \
    FUNCTION(CONTROL_FLOW, "torch._higher_order_ops.while_loop:while_loop") \
    FUNCTION(CONTROL_FLOW, "torch._higher_order_ops.scan:scan") \
    FUNCTION(CONTROL_FLOW, "torch._higher_order_ops.associative_scan:associative_scan") \
    FUNCTION(FLEX_ATTENTION, "torch.nn.attention.flex_attention:flex_attention") \
    FUNCTION(ENCODER, "torch.nn.modules.transformer:TransformerEncoder.forward") \
    FUNCTION(DTENSOR, "torch.distributed.tensor._api:DTensor.from_local") \
    FUNCTION(DTENSOR, "torch.distributed.tensor._api:DTensor.redistribute") \
    /* Without its rule, each of these is recorded as any Python is, and at worst breaks the graph. */ \
    FUNCTION(ANY_RELEASE, "torch._tensor:Tensor.backward") \
    FUNCTION(ANY_RELEASE, "torch.autograd:backward") \
    FUNCTION(ANY_RELEASE, "torch.autograd:grad") \
    FUNCTION(ANY_RELEASE, "torch._tensor:Tensor.register_hook") \
    FUNCTION(ANY_RELEASE, "torch._ops:_OpNamespace.__getattr__") \
    FUNCTION(ANY_RELEASE, "torch._ops:OpOverloadPacket.__getattr__") \
    FUNCTION(ANY_RELEASE, "torch._functorch.vmap:lazy_load_decompositions") \
    FUNCTION(ANY_RELEASE, "torch._functorch.predispatch:lazy_load_decompositions") \
    FUNCTION(ANY_RELEASE, "torch.nn.attention:_cur_sdpa_kernel_backends") \
    FUNCTION(ANY_RELEASE, "torch.nn.attention:_sdpa_kernel") \
    FUNCTION(ANY_RELEASE, "torch.backends.cudnn:set_flags") \
    FUNCTION(ANY_RELEASE, "torch.backends.mkldnn:set_flags") \
    FUNCTION(ANY_RELEASE, "torch.backends:_get_fp32_precision_state") \
    FUNCTION(ANY_RELEASE, "torch.backends:_set_fp32_precision_state") \
    FUNCTION(ANY_RELEASE, "torch._dynamo.external_utils:wrap_dunder_call_ctx_manager.<locals>.inner") \
    FUNCTION(ANY_RELEASE, "torch.random:manual_seed") \
    FUNCTION(ANY_RELEASE, "torch._tensor:Tensor.__deepcopy__") \
    FUNCTION(ANY_RELEASE, "torch._tensor:Tensor.__reduce_ex__") \
    FUNCTION(ANY_RELEASE, "torch._utils:_rebuild_tensor_v2") \
    FUNCTION(ANY_RELEASE, "torch.nn.functional:multi_head_attention_forward") \
    FUNCTION(ANY_RELEASE, "torch.nn.modules.transformer:_detect_is_causal_mask") \
    FUNCTION(ANY_RELEASE, "torch.distributions.distribution:_all_true_or_runtime_assert") \
    FUNCTION(ANY_RELEASE, "torch.distributions.constraints:_Symmetric.check") \
    FUNCTION(ANY_RELEASE, "torch.distributions.constraints:_PositiveDefinite.check") \
    FUNCTION(ANY_RELEASE, "torch.distributions.constraints:_PositiveSemidefinite.check") \
    FUNCTION(ANY_RELEASE, "torch.torch_version:TorchVersion._cmp_wrapper") \
    FUNCTION(ANY_RELEASE, "torch._tensor:Tensor.__format__") \
    FUNCTION(ANY_RELEASE, "torch._tensor:Tensor.__repr__") \
    FUNCTION(ANY_RELEASE, "torch.compiler:is_compiling") \
    FUNCTION(ANY_RELEASE, "torch._utils:is_compiling") \
    FUNCTION(ANY_RELEASE, "torch._dynamo.external_utils:is_compiling") \
    FUNCTION(ANY_RELEASE, "torch._dynamo.decorators:graph_break") \
    FUNCTION(ANY_RELEASE, "torch._dynamo.decorators:mark_dynamic") \
    FUNCTION(ANY_RELEASE, "torch._dynamo.mutation_guard:GenerationTracker.tag") \
    FUNCTION(ANY_RELEASE, "torch._dynamo.mutation_guard:_GenerationTracker.tag") \
    FUNCTION(ANY_RELEASE, "torch._compile:_disable_dynamo.<locals>.inner") \
    FUNCTION(ANY_RELEASE, "torch._dynamo.eval_frame:DisableContext.__call__.<locals>._fn") \
    FUNCTION(ANY_RELEASE, "torch._dynamo.eval_frame:_TorchDynamoContext.__call__.<locals>.compile_wrapper")
/* clang-format on */

#endif

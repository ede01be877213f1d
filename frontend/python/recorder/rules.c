/* The one table of callables that the recorder does not simply enter. A C callable that is neither here nor
 * torch's is unknown, and a graph break. */
#include "frontend/python/recorder/attributes.h"
#include "frontend/python/recorder/builtins.h"
#include "frontend/python/recorder/iterators.h"
#include "frontend/python/recorder/logging.h"
#include "frontend/python/recorder/recomputation.h"
#include "frontend/python/recorder/sharing.h"
#include "frontend/python/recorder/torch_calls.h"
#include "frontend/python/recorder/usage.h"

#define RULE(path, handler, detail) {path, bl_handle_##handler, detail}
#define PURE(path) RULE(path, pure, NULL)
#define USAGE(path, letters) RULE(path, usage, letters)
#define POLYFILL(path, polyfill_path) RULE(path, polyfill, polyfill_path)
/* A polyfill for a method that CPython runs in one step, whatever other threads do. */
#define UPDATE(path, polyfill_path) RULE(path, update, polyfill_path)
/* Pure on numbers and strings, and a polyfill on anything else. */
#define SCALARS(path, polyfill_path) RULE(path, scalars, polyfill_path)
#define IN_PLACE(name) SCALARS("operator:" name, ".operators:in_place")
#define BINARY(name, in_place_name) SCALARS("operator:" name, ".operators:binary"), IN_PLACE(in_place_name)
#define COMPARISONS(owner, handler, detail)                                                                  \
    RULE(owner ".__eq__", handler, detail), RULE(owner ".__ne__", handler, detail),                          \
        RULE(owner ".__lt__", handler, detail), RULE(owner ".__le__", handler, detail),                      \
        RULE(owner ".__gt__", handler, detail), RULE(owner ".__ge__", handler, detail)
#define SET_OPERATORS(owner)                                                                                 \
    POLYFILL(owner ".__and__", ".containers:set_operator"),                                                  \
        POLYFILL(owner ".__rand__", ".containers:set_operator"),                                             \
        POLYFILL(owner ".__or__", ".containers:set_operator"),                                               \
        POLYFILL(owner ".__ror__", ".containers:set_operator"),                                              \
        POLYFILL(owner ".__sub__", ".containers:set_operator"),                                              \
        POLYFILL(owner ".__rsub__", ".containers:set_operator"),                                             \
        POLYFILL(owner ".__xor__", ".containers:set_operator"),                                              \
        POLYFILL(owner ".__rxor__", ".containers:set_operator"),                                             \
        COMPARISONS(owner, polyfill, ".containers:set_operator")
#define SET_QUERIES(owner)                                                                                   \
    SET_OPERATORS(owner), RULE(owner ".__contains__", set_contains, NULL),                                   \
        RULE(owner ".__iter__", iter_slot, NULL), USAGE(owner ".__len__", "c"),                              \
        POLYFILL(owner ".__repr__", ".text:set_repr"), USAGE(owner ".copy", "c"),                            \
        USAGE(owner ".union", "ch"), USAGE(owner ".intersection", "cH"), USAGE(owner ".difference", "ch"),   \
        USAGE(owner ".symmetric_difference", "ch"), USAGE(owner ".issubset", "ch"),                          \
        USAGE(owner ".issuperset", "cH"), USAGE(owner ".isdisjoint", "cH")
#define SEQUENCE(owner)                                                                                      \
    RULE(owner ".__getitem__", sequence_item, ".containers:item_by_index"),                                  \
        RULE(owner ".__len__", length_slot, NULL), RULE(owner ".__iter__", iter_slot, NULL),                 \
        RULE(owner ".__contains__", constants, ".containers:sequence_contains"),                             \
        COMPARISONS(owner, constants, ".containers:compare_sequences"),                                      \
        RULE(owner ".index", constants, ".containers:index"),                                                \
        RULE(owner ".count", constants, ".containers:count"),                                                \
        POLYFILL(owner ".__add__", ".containers:concatenate"), USAGE(owner ".__mul__", "cv"),                \
        USAGE(owner ".__rmul__", "cv"), POLYFILL(owner ".__repr__", ".text:sequence_repr")
#define VIEW(owner)                                                                                          \
    RULE(owner ".__iter__", iter_slot, NULL), RULE(owner ".__reversed__", iter_slot, NULL),                  \
        RULE(owner ".__len__", length_slot, NULL)
#define DICT_METHODS(owner)                                                                                  \
    RULE(owner ".__setitem__", dict_write, NULL), RULE(owner ".__delitem__", dict_write, "delete"),          \
        RULE(owner ".__iter__", iter_slot, NULL), RULE(owner ".__reversed__", iter_slot, NULL),              \
        USAGE(owner ".keys", "t"), USAGE(owner ".values", "t"), USAGE(owner ".items", "t"),                  \
        USAGE(owner ".clear", "w"), POLYFILL(owner ".__init__", ".mappings:update"),                         \
        POLYFILL(owner ".update", ".mappings:update"),                                                       \
        POLYFILL(owner ".__ior__", ".mappings:merge_in_place"),                                              \
        POLYFILL(owner ".__or__", ".mappings:merge"), POLYFILL(owner ".copy", ".mappings:copy"),             \
        UPDATE(owner ".pop", ".mappings:pop"), UPDATE(owner ".setdefault", ".mappings:set_default"),         \
        POLYFILL(owner ".popitem", ".mappings:pop_item"),                                                    \
        POLYFILL(owner ".fromkeys", ".mappings:from_keys"), POLYFILL(owner ".__eq__", ".mappings:compare"),  \
        POLYFILL(owner ".__ne__", ".mappings:compare"), POLYFILL(owner ".__repr__", ".text:mapping_repr")
#define LOG_METHOD(name) RULE("logging:Logger." name, log, ".output:logs_plainly")

/* The first rule for a callable holds. A path that ends in * covers the C callables of a module or type. */
static const bl_rule c_rules[] = {
    /* Operators. */
    BINARY("add", "iadd"),
    BINARY("sub", "isub"),
    BINARY("mul", "imul"),
    BINARY("truediv", "itruediv"),
    BINARY("floordiv", "ifloordiv"),
    BINARY("mod", "imod"),
    BINARY("pow", "ipow"),
    BINARY("matmul", "imatmul"),
    BINARY("lshift", "ilshift"),
    BINARY("rshift", "irshift"),
    BINARY("and_", "iand"),
    BINARY("or_", "ior"),
    BINARY("xor", "ixor"),
    SCALARS("operator:eq", ".operators:compare"),
    SCALARS("operator:ne", ".operators:compare"),
    SCALARS("operator:lt", ".operators:compare"),
    SCALARS("operator:le", ".operators:compare"),
    SCALARS("operator:gt", ".operators:compare"),
    SCALARS("operator:ge", ".operators:compare"),
    SCALARS("operator:neg", ".operators:unary"),
    SCALARS("operator:pos", ".operators:unary"),
    SCALARS("operator:invert", ".operators:unary"),
    SCALARS("operator:abs", ".operators:unary"),
    SCALARS("operator:index", ".operators:convert"),
    RULE("operator:is_", is, NULL),
    RULE("operator:is_not", is, "not"),
    RULE("operator:truth", truth, NULL),
    RULE("operator:not_", truth, "not"),
    RULE("operator:contains", contains, NULL),
    RULE("brushless._native:lacks", contains, "not"),
    RULE("operator:getitem", subscript, "__getitem__"),
    RULE("operator:setitem", subscript, "__setitem__"),
    RULE("operator:delitem", subscript, "__delitem__"),
    USAGE("operator:itemgetter", "p"),
    POLYFILL("operator:itemgetter.__call__", ".objects:call_item_getter"),
    USAGE("operator:methodcaller", "vp"),
    POLYFILL("operator:methodcaller.__call__", ".objects:call_method_caller"),
    USAGE("operator:attrgetter", "v"),
    POLYFILL("operator:attrgetter.__call__", ".objects:call_attribute_getter"),

    /* Attributes, types and construction. */
    RULE("builtins:getattr", getattr, NULL),
    RULE("builtins:hasattr", getattr, "test"),
    RULE("builtins:setattr", setattr, "__setattr__"),
    RULE("builtins:delattr", setattr, "__delattr__"),
    RULE("builtins:object.__getattribute__", object_getattribute, NULL),
    RULE("types:UnionType.__getattribute__", object_getattribute, NULL),
    RULE("builtins:type.__getattribute__", type_getattribute, NULL),
    RULE(".modes:PybindClass.__getattribute__", type_getattribute, NULL),
    RULE("types:FunctionType.__repr__", read, NULL),
    RULE("types:ModuleType.__getattribute__", module_getattribute, NULL),
    RULE("types:MethodType.__getattribute__", method_getattribute, NULL),
    RULE("builtins:super.__getattribute__", super_getattribute, NULL),
    RULE("_thread:_local.__getattribute__", local_getattribute, NULL),
    RULE("_thread:_local.__setattr__", for_real, NULL),
    RULE("builtins:object.__setattr__", object_setattr, NULL),
    RULE("builtins:object.__delattr__", object_setattr, "delete"),
    RULE("builtins:type.__setattr__", for_real, NULL),
    RULE("builtins:type.__delattr__", for_real, NULL),
    RULE("types:FunctionType.__get__", descriptor_get, NULL),
    RULE("builtins:property.__get__", descriptor_get, NULL),
    RULE("builtins:classmethod.__get__", descriptor_get, NULL),
    RULE("builtins:staticmethod.__get__", descriptor_get, NULL),
    RULE("types:GetSetDescriptorType.__get__", descriptor_get, NULL),
    RULE("types:MemberDescriptorType.__get__", descriptor_get, NULL),
    RULE("types:MethodDescriptorType.__get__", descriptor_get, NULL),
    RULE("types:WrapperDescriptorType.__get__", descriptor_get, NULL),
    RULE("builtins:property.__set__", descriptor_set, NULL),
    RULE("builtins:property.__delete__", descriptor_set, "delete"),
    RULE("types:GetSetDescriptorType.__set__", descriptor_set, NULL),
    RULE("types:GetSetDescriptorType.__delete__", descriptor_set, "delete"),
    RULE("types:MemberDescriptorType.__set__", descriptor_set, NULL),
    RULE("types:MemberDescriptorType.__delete__", descriptor_set, "delete"),
    POLYFILL("builtins:staticmethod.__call__", ".objects:call_static_method"),
    RULE("builtins:super", super, NULL),
    RULE("builtins:type", type, NULL),
    RULE("builtins:callable", callable, NULL),
    RULE("builtins:id", id, NULL),
    RULE("builtins:globals", globals, NULL),
    POLYFILL("builtins:vars", ".objects:variables"),
    RULE("builtins:isinstance", isinstance, ".classes:is_instance"),
    POLYFILL("builtins:issubclass", ".classes:is_subclass"),
    POLYFILL("builtins:type.__instancecheck__", ".classes:instance_check"),
    RULE("builtins:type.__subclasscheck__", subclass_check, NULL),
    POLYFILL("_abc:_abc_instancecheck", ".classes:abstract_instance_check"),
    RULE("_abc:_abc_subclasscheck", read, NULL),
    RULE("builtins:type.__call__", construct, ".classes:construct"),
    USAGE("builtins:type.__or__", "a"),
    USAGE("builtins:type.__ror__", "a"),
    USAGE("types:UnionType.__or__", "a"),
    RULE("builtins:type.__repr__", read, NULL),
    USAGE("builtins:object", "p"),
    RULE("builtins:object.__new__", new, "p"),
    USAGE("builtins:object.__init__", "t"),
    POLYFILL("builtins:object.__eq__", ".operators:object_equal"),
    POLYFILL("builtins:object.__ne__", ".operators:object_unequal"),
    COMPARISONS("builtins:object", usage, "p"),
    RULE("builtins:object.__repr__", for_real, NULL),
    RULE("builtins:object.__hash__", for_real, NULL),
    POLYFILL("builtins:object.__str__", ".text:object_str"),
    POLYFILL("builtins:object.__format__", ".text:object_format"),
    POLYFILL("builtins:object.__reduce_ex__", ".classes:reduce"),
    RULE("builtins:BaseException.__new__", new, "p"),
    RULE("builtins:BaseException.__init__", made_only, "p"),
    POLYFILL("builtins:BaseException.__str__", ".text:exception_str"),
    RULE("builtins:KeyError.__str__", for_real, NULL),
    RULE("builtins:BaseException.__repr__", for_real, NULL),
    RULE("builtins:BaseException.with_traceback", for_real, NULL),
    RULE("sys:exc_info", handled_exception, NULL),
    RULE("sys:exception", handled_exception, NULL),
    USAGE("types:MethodType", "t"),
    COMPARISONS("types:MethodType", polyfill, ".operators:compare_methods"),
    COMPARISONS("types:MethodWrapperType", polyfill, ".operators:compare_methods"),
    COMPARISONS("types:BuiltinFunctionType", polyfill, ".operators:compare_methods"),
    POLYFILL("types:SimpleNamespace", ".classes:make_namespace"),
    RULE("types:SimpleNamespace.__new__", new, "p"),
    POLYFILL("types:SimpleNamespace.__init__", ".classes:fill_namespace"),
    POLYFILL("functools:partial", ".objects:make_partial"),
    POLYFILL("functools:partial.__call__", ".objects:call_partial"),
    RULE("functools:partial.__setstate__", made_only, "p"),
    RULE("functools:_lru_cache_wrapper.__call__", cached_call, NULL),
    POLYFILL("functools:reduce", ".iteration:reduce"),
    POLYFILL("builtins:__import__", ".statements:import_module"),

    /* Numbers and text. */
    RULE("builtins:bool", truth, NULL),
    SCALARS("builtins:int", ".operators:convert"),
    SCALARS("builtins:float", ".operators:convert"),
    SCALARS("builtins:complex", NULL),
    SCALARS("builtins:bytes", NULL),
    SCALARS("builtins:range", ".operators:with_indices"),
    USAGE("builtins:slice", "p"),
    SCALARS("builtins:abs", ".operators:unary"),
    SCALARS("builtins:round", ".operators:round_object"),
    SCALARS("builtins:pow", ".operators:binary"),
    POLYFILL("builtins:divmod", ".operators:divide_with_remainder"),
    SCALARS("builtins:min", ".iteration:extreme"),
    SCALARS("builtins:max", ".iteration:extreme"),
    SCALARS("builtins:hash", ".operators:hash_object"),
    SCALARS("builtins:str", ".text:to_str"),
    SCALARS("builtins:repr", ".text:to_repr"),
    SCALARS("builtins:format", ".text:to_format"),
    PURE("builtins:ascii"),
    PURE("builtins:bin"),
    PURE("builtins:hex"),
    PURE("builtins:oct"),
    PURE("builtins:chr"),
    PURE("builtins:ord"),
    PURE("sys:intern"),
    POLYFILL("builtins:str.join", ".text:join_texts"),
    RULE("builtins:str.__iter__", iter_slot, NULL),
    RULE("builtins:bytes.__iter__", iter_slot, NULL),
    RULE("builtins:range.__iter__", iter_slot, NULL),
    RULE("builtins:range.__reversed__", iter_slot, NULL),
    RULE("builtins:str.format", interpolate, NULL),
    RULE("builtins:str.__mod__", interpolate, NULL),
    RULE("builtins:str.format_map", for_real, NULL),
    RULE("builtins:str.*", scalar_method, NULL),
    RULE("builtins:bytes.*", scalar_method, NULL),
    RULE("builtins:int.*", scalar_method, NULL),
    RULE("builtins:bool.*", scalar_method, NULL),
    RULE("builtins:float.*", scalar_method, NULL),
    RULE("builtins:complex.*", scalar_method, NULL),
    RULE("builtins:range.*", scalar_method, NULL),
    RULE("types:NoneType.*", scalar_method, NULL),
    RULE("torch:dtype.*", scalar_method, NULL),
    PURE("builtins:slice.indices"),
    COMPARISONS("builtins:slice", scalar_method, NULL),
    POLYFILL("math:prod", ".iteration:product"),
    USAGE("math:fsum", "e"),
    USAGE("math:dist", "e"),
    SCALARS("math:*", ".operators:on_numbers"),
    USAGE("bisect:bisect_left", "v"),
    USAGE("bisect:bisect_right", "v"),
    USAGE("re:Pattern.*", "v"),
    RULE("re:Match.*", made_only, "pv"),

    /* Sequences. */
    RULE("builtins:len", length, ".containers:length"),
    USAGE("builtins:tuple", "i"),
    USAGE("builtins:list", "i"),
    RULE("builtins:tuple.__new__", new, "pi"),
    RULE("builtins:list.__new__", new, "p"),
    USAGE("builtins:list.__init__", "wi"),
    SEQUENCE("builtins:tuple"),
    SEQUENCE("builtins:list"),
    USAGE("builtins:tuple.__hash__", "v"),
    USAGE("builtins:tuple.__getnewargs__", "c"),
    USAGE("builtins:tuple.__class_getitem__", "a"),
    USAGE("builtins:list.__class_getitem__", "a"),
    USAGE("builtins:dict.__class_getitem__", "a"),
    USAGE("builtins:set.__class_getitem__", "a"),
    USAGE("types:GenericAlias", "a"),
    USAGE("types:GenericAlias.__or__", "a"),
    USAGE("types:UnionType.__ror__", "a"),
    RULE("builtins:list.__reversed__", iter_slot, NULL),
    RULE("builtins:list.__setitem__", sequence_write, NULL),
    RULE("builtins:list.__delitem__", sequence_write, NULL),
    RULE("builtins:list.append", append, NULL),
    POLYFILL("builtins:list.extend", ".containers:extend"),
    POLYFILL("builtins:list.__iadd__", ".containers:extend"),
    USAGE("builtins:list.__imul__", "wv"),
    USAGE("builtins:list.insert", "wvp"),
    USAGE("builtins:list.pop", "wv"),
    USAGE("builtins:list.clear", "w"),
    USAGE("builtins:list.reverse", "w"),
    USAGE("builtins:list.copy", "c"),
    UPDATE("builtins:list.remove", ".containers:remove"),
    UPDATE("builtins:list.sort", ".containers:sort"),
    POLYFILL("builtins:sorted", ".containers:sorted_list"),
    RULE("torch:Size.__getitem__", sequence_item, ".containers:item_by_index"),
    POLYFILL("torch:Size.__add__", ".containers:concatenate_sizes"),
    POLYFILL("torch:Size.__radd__", ".containers:concatenate_sizes"),
    USAGE("torch:Size.__mul__", "cv"),
    USAGE("torch._C:_infer_size", "v"),
    POLYFILL("torch:Size.__repr__", ".text:size_repr"),
    USAGE("collections:deque", "iv"),
    RULE("collections:deque.__iter__", iter_slot, NULL),
    USAGE("collections:deque.__len__", "c"),
    USAGE("collections:deque.__getitem__", "cv"),
    USAGE("collections:deque.append", "wp"),
    USAGE("collections:deque.appendleft", "wp"),
    USAGE("collections:deque.extend", "wI"),
    USAGE("collections:deque.extendleft", "wI"),
    USAGE("collections:deque.pop", "w"),
    USAGE("collections:deque.popleft", "w"),
    USAGE("collections:deque.clear", "w"),
    USAGE("collections:deque.rotate", "wv"),
    RULE("collections:deque.__contains__", constants, ".containers:sequence_contains"),

    /* Sets. */
    USAGE("builtins:set", "h"),
    USAGE("builtins:frozenset", "h"),
    RULE("builtins:set.__new__", new, "p"),
    USAGE("builtins:set.__init__", "wh"),
    SET_QUERIES("builtins:set"),
    SET_QUERIES("builtins:frozenset"),
    USAGE("builtins:set.add", "wk"),
    USAGE("builtins:set.remove", "wk"),
    USAGE("builtins:set.discard", "wk"),
    USAGE("builtins:set.clear", "w"),
    UPDATE("builtins:set.pop", ".containers:pop_member"),
    POLYFILL("builtins:set.update", ".containers:update_set"),
    USAGE("builtins:set.difference_update", "wH"),
    USAGE("builtins:set.intersection_update", "wH"),
    USAGE("builtins:set.symmetric_difference_update", "wh"),
    POLYFILL("builtins:set.__ior__", ".containers:set_in_place"),
    POLYFILL("builtins:set.__iand__", ".containers:set_in_place"),
    POLYFILL("builtins:set.__isub__", ".containers:set_in_place"),
    POLYFILL("builtins:set.__ixor__", ".containers:set_in_place"),

    /* Mappings. */
    POLYFILL("builtins:dict", ".classes:construct_builtin"),
    POLYFILL("collections:OrderedDict", ".classes:construct_builtin"),
    POLYFILL("collections:defaultdict", ".classes:construct_builtin"),
    RULE("builtins:dict.__new__", new, "p"),
    DICT_METHODS("builtins:dict"),
    DICT_METHODS("collections:OrderedDict"),
    RULE("builtins:dict.__getitem__", dict_item, NULL),
    RULE("builtins:dict.get", dict_get, NULL),
    RULE("builtins:dict.__contains__", dict_contains, NULL),
    RULE("builtins:dict.__len__", length_slot, NULL),
    USAGE("collections:OrderedDict.move_to_end", "wkv"),
    POLYFILL("collections:defaultdict.__init__", ".mappings:initialize_default"),
    RULE("collections:defaultdict.__missing__", begin_update, ".mappings:fill_missing"),
    UPDATE("_collections:_count_elements", ".mappings:count_elements"),
    VIEW(".mappings:Keys"),
    VIEW(".mappings:Values"),
    VIEW(".mappings:Items"),
    VIEW(".mappings:OrderedKeys"),
    VIEW(".mappings:OrderedValues"),
    VIEW(".mappings:OrderedItems"),
    SET_OPERATORS(".mappings:Keys"),
    POLYFILL(".mappings:Keys.__contains__", ".mappings:forward"),
    USAGE(".mappings:Keys.isdisjoint", "cH"),
    POLYFILL(".mappings:Items.__contains__", ".mappings:has_item"),
    USAGE("types:MappingProxyType", "t"),
    RULE("types:MappingProxyType.__iter__", iter_slot, NULL),
    RULE("types:MappingProxyType.__len__", length_slot, NULL),
    POLYFILL("types:MappingProxyType.*", ".mappings:forward"),

    /* Iteration. */
    RULE("builtins:iter", iter, ".iteration:iterate"),
    RULE("builtins:next", next, ".iteration:next_item"),
    RULE("builtins:enumerate.__iter__", iter_slot, NULL),
    RULE("types:GeneratorType.__next__", next, NULL),
    RULE("types:GeneratorType.send", send, NULL),
    RULE("types:CoroutineType.send", send, NULL),
    RULE("types:GeneratorType.throw", for_real, NULL),
    RULE("types:GeneratorType.close", for_real, NULL),
    RULE("types:CoroutineType.throw", for_real, NULL),
    RULE("types:CoroutineType.close", for_real, NULL),
    POLYFILL("builtins:enumerate", ".iteration:make_enumerate"),
    POLYFILL("builtins:zip", ".iteration:make_zip"),
    POLYFILL("builtins:map", ".iteration:make_map"),
    POLYFILL("builtins:filter", ".iteration:make_applier"),
    POLYFILL("builtins:reversed", ".iteration:make_reversed"),
    POLYFILL("builtins:any", ".iteration:any_item"),
    POLYFILL("builtins:all", ".iteration:all_items"),
    POLYFILL("builtins:sum", ".iteration:total"),
    POLYFILL("itertools:starmap", ".iteration:make_applier"),
    POLYFILL("itertools:filterfalse", ".iteration:make_applier"),
    POLYFILL("itertools:accumulate", ".iteration:make_accumulate"),
    USAGE("itertools:chain", "p"),
    POLYFILL("itertools:chain.from_iterable", ".iteration:make_chain"),
    POLYFILL("itertools:islice", ".iteration:make_slice"),
    RULE("builtins:reversed.__setstate__", made_only, "pv"),
    POLYFILL("itertools:takewhile", ".iteration:make_applier"),
    POLYFILL("itertools:dropwhile", ".iteration:make_applier"),
    POLYFILL("itertools:compress", ".iteration:make_compress"),
    RULE(".iteration:SequenceIterator.__setstate__", made_only, "pv"),
    USAGE("itertools:cycle", "l"),
    USAGE("itertools:pairwise", "l"),
    USAGE("itertools:zip_longest", "l"),
    USAGE("itertools:count", "v"),
    USAGE("itertools:repeat", "pv"),
    USAGE("itertools:product", "i"),
    USAGE("itertools:permutations", "iv"),
    USAGE("itertools:combinations", "iv"),
    USAGE("itertools:combinations_with_replacement", "iv"),

    /* The process. */
    RULE("builtins:print", print, NULL),
    RULE("_warnings:warn", warn, ".output:warns_plainly"),
    RULE("sys:getrecursionlimit", read, NULL),
    RULE("contextvars:ContextVar.get", read, NULL),
    RULE("contextvars:ContextVar.set", for_real, NULL),
    RULE("contextvars:ContextVar.reset", for_real, NULL),
    RULE("_thread:get_ident", read, NULL),
    RULE("torch._C:_accelerator_getAccelerator", read, NULL),
    RULE("_thread:RLock.*", for_real, NULL),
    RULE("_thread:LockType.*", for_real, NULL),
    RULE("weakref:ref", for_real, NULL),
    RULE("weakref:ref.__call__", weak_reference, NULL),

/* What only some versions have. */
#if BL_PYTHON_FROM(12)
    USAGE("itertools:batched", "lv"),
#endif
#if BL_PYTHON_FROM(14)
    USAGE("types:UnionType.__class_getitem__", "a"),
    RULE("_warnings:_acquire_lock", for_real, NULL),
    RULE("_warnings:_release_lock", for_real, NULL),
    RULE("_warnings:_filters_mutated_lock_held", for_real, NULL),
#else
    RULE("_warnings:_filters_mutated", for_real, NULL),
#endif

    /* torch's modes. */
    RULE("torch._C:_has_torch_function", has_torch_function, "sequence"),
    RULE("torch._C:_has_torch_function_unary", has_torch_function, NULL),
    RULE("torch._C:_has_torch_function_variadic", has_torch_function, NULL),
    RULE("torch._C:_push_on_torch_function_stack", push_mode, NULL),
    RULE("torch._C:_pop_torch_function_stack", pop_mode, NULL),
    RULE("torch._C:_len_torch_function_stack", count_modes, NULL),
    RULE("torch._C:_get_function_stack_at", mode_at, NULL),
    RULE("torch._C:_is_torch_function_mode_enabled", modes_are_enabled, NULL),
    RULE("torch._C:_disabled_torch_function_impl", restated, ".modes:call_without_overrides"),
    RULE("torch:device.__enter__", restated, ".modes:enter_device"),
    RULE("torch:device.__exit__", restated, ".modes:exit_device"),
    COMPARISONS("torch:device", scalar_method, NULL),
    PURE("torch:device.__str__"),
    PURE("torch:device.__repr__"),
    RULE("torch._C:_group_tensors_by_device_and_dtype", restated, ".modes:group_tensors"),
    RULE("torch._C:_FunctionBase.apply", restated, ".modes:apply_function"),
    /* No functorch level is active, or the call would run uncompiled. */
    RULE("torch._C._functorch:unwrap_if_dead", first_argument, NULL),

    /* Our own. */
    RULE("brushless._native:is_compiling", is_compiling, NULL),
    RULE("brushless._native:graph_break", graph_break, NULL),
    RULE("brushless._native:advance", advance, NULL),
    RULE("brushless._native:parts", parts, NULL),
    RULE("brushless._native:fields", parts, NULL),
    RULE("brushless._native:set_field", made_only, "p"),
    RULE("brushless._native:take_count", take_count, NULL),
    RULE("brushless._native:allows", allows, NULL),
    RULE("brushless._native:exhaust", made_only, "p"),
    RULE("brushless._native:checked", checked, NULL),
    RULE("brushless._native:purely", purely, NULL),
    RULE("brushless._native:for_real", for_real, "intrinsic"),
    RULE("brushless._native:special", special, NULL),
    RULE("brushless._native:lookup", lookup, NULL),
    RULE("brushless._native:mapping_of", mapping_of, NULL),
    RULE("brushless._native:read_descriptor", descriptor_get, "intrinsic"),
    RULE("brushless._native:type_name", read, NULL),
    PURE("brushless._native:join"),
    POLYFILL("brushless._native:exit_with_error", ".statements:exit_with_error"),
    USAGE("brushless._native:traceback_of", "n"),
};

/* By module and qualified name, so that none of them has to be imported. */
static const bl_rule python_rules[] = {
    LOG_METHOD("debug"),
    LOG_METHOD("info"),
    LOG_METHOD("warning"),
    LOG_METHOD("error"),
    LOG_METHOD("critical"),
    LOG_METHOD("log"),
    RULE("logging:Logger.exception", for_real, NULL),
    RULE("logging:Logger.isEnabledFor", read, NULL),
    RULE("logging:getLogger", read, NULL),
    RULE("threading:Event.is_set", synchronize, NULL),
    RULE("re:_compile", read, NULL),
    RULE("functools:singledispatch.<locals>.dispatch", read, NULL),
    RULE("copy:deepcopy", copy, NULL),
    /* The engine runs the compiled backward nodes. */
    RULE("torch._tensor:Tensor.backward", for_real, NULL),
    RULE("torch.autograd:backward", for_real, NULL),
    RULE("torch.autograd:grad", for_real, NULL),
    RULE("torch.utils.checkpoint:checkpoint", restated, ".recomputation:checkpoint"),
    RULE("brushless._polyfills.recomputation:begin", begin_recomputed, ".recomputation:start_eagerly"),
    RULE("brushless._polyfills.recomputation:end", end_recomputed, NULL),
    RULE("torch.autograd.profiler:record_function.__init__", for_torch, ".modes:make_silent_range"),
    RULE("torch.autograd.profiler:record_function.__enter__", for_torch, ".modes:enter_silent_range"),
    /* These look an operator up once, and keep it as an attribute. */
    RULE("torch._ops:_OpNamespace.__getattr__", for_real, NULL),
    RULE("torch._ops:OpOverloadPacket.__getattr__", for_real, NULL),
    /* Text that is deferred must be made before the options change. */
    RULE("torch._tensor_str:set_printoptions", for_real, NULL),
    RULE("torch._tensor:Tensor.__format__", tensor_text, NULL),
    RULE("torch._tensor:Tensor.__repr__", tensor_text, NULL),
    RULE("torch.compiler:is_compiling", is_compiling, "torch"),
    RULE("torch._utils:is_compiling", is_compiling, "torch"),
    RULE("torch._dynamo.external_utils:is_compiling", is_compiling, "torch"),
    RULE("torch._dynamo.decorators:graph_break", graph_break, "torch"),
    RULE("torch._dynamo.decorators:mark_dynamic", for_real, NULL),
    POLYFILL("torch._dynamo.mutation_guard:GenerationTracker.tag", ".modes:leave_untagged"),
    RULE("torch._compile:_disable_dynamo.<locals>.inner", torch_disable, NULL),
    RULE("torch._dynamo.eval_frame:DisableContext.__call__.<locals>._fn", torch_disable, NULL),
    RULE("torch._dynamo.eval_frame:_TorchDynamoContext.__call__.<locals>.compile_wrapper", unknown, NULL),
};

static bl_map rules_by_key;

/* The same for every object that runs the same C code. Zero if it is no C callable. */
static uint64_t key_of(PyObject *callable) {
    if (Py_IS_TYPE(callable, &PyWrapperDescr_Type)) {
        const PyWrapperDescrObject *slot = (PyWrapperDescrObject *)callable;
        /* Unrelated types share the function that forwards to vectorcall. */
        if (slot->d_base->offset == offsetof(PyTypeObject, tp_call))
            return (uintptr_t)callable;
        return bl_hash_combine((uintptr_t)slot->d_wrapped, (uintptr_t)slot->d_base);
    }
    if (Py_IS_TYPE(callable, &PyMethodDescr_Type) || Py_IS_TYPE(callable, &PyClassMethodDescr_Type))
        return (uintptr_t)((PyMethodDescrObject *)callable)->d_method;
    if (!PyCFunction_Check(callable))
        return PyType_Check(callable) ? (uintptr_t)callable : 0;
    const PyCFunctionObject *function = (PyCFunctionObject *)callable;
    /* One definition serves every __new__. */
    if (function->m_self != NULL && PyType_Check(function->m_self) &&
        strcmp(function->m_ml->ml_name, "__new__") == 0)
        return (uintptr_t)((PyTypeObject *)function->m_self)->tp_new;
    return (uintptr_t)function->m_ml;
}

static int add_rule(PyObject *callable, const bl_rule *rule) {
    uint64_t key = key_of(callable);
    if (key == 0 || bl_map_get(&rules_by_key, key) != NULL || bl_map_set(&rules_by_key, key, (void *)rule))
        return 0;
    PyErr_NoMemory();
    return -1;
}

static int add_members(const bl_rule *rule) {
    char path[64];
    size_t length = strlen(rule->path) - 1;
    (void)snprintf(path, sizeof path, "%.*s", (int)(length - (rule->path[length - 1] == '.')), rule->path);
    PyObject *owner = bl_find_object(path), *name, *member;
    if (owner == NULL)
        return -1;
    PyObject *members = PyType_Check(owner) ? bl_type_dict((PyTypeObject *)owner) : PyModule_GetDict(owner);
    int status = 0;
    for (Py_ssize_t cursor = 0; status == 0 && PyDict_Next(members, &cursor, &name, &member);)
        if (!PyType_Check(member) && !bl_is_text(name, "__new__") &&
            !Py_IS_TYPE(member, &PyClassMethodDescr_Type))
            status = add_rule(member, rule);
    Py_DECREF(owner);
    return status;
}

int bl_rules_initialize(void) {
    for (const bl_rule *rule = c_rules; rule < c_rules + BL_COUNT_OF(c_rules); rule++) {
        bool has_members = rule->path[strlen(rule->path) - 1] == '*';
        PyObject *callable = has_members ? NULL : bl_object_at(rule->path);
        if (has_members ? add_members(rule) < 0 : callable == NULL || add_rule(callable, rule) < 0)
            return -1;
        if (rule->detail != NULL && rule->detail[0] == '.' && bl_object_at(rule->detail) == NULL)
            return -1;
    }
    PyObject *keep_builtins = bl_object_at("brushless._polyfills:keep_builtins");
    PyObject *result = keep_builtins != NULL ? PyObject_CallNoArgs(keep_builtins) : NULL;
    Py_XDECREF(result);
    return result != NULL ? 0 : -1;
}

const bl_rule *bl_rule_of(PyObject *callable) {
    uint64_t key = key_of(callable);
    return key != 0 ? bl_map_get(&rules_by_key, key) : NULL;
}

const bl_rule *bl_rule_of_function(PyObject *function, bl_bytecode *bytecode) {
    if (bytecode->has_rule)
        return bytecode->rule;
    const char *module = bl_text_of(PyDict_GetItemString(PyFunction_GET_GLOBALS(function), "__name__"));
    const char *name = bl_text_of(((PyCodeObject *)PyFunction_GET_CODE(function))->co_qualname);
    size_t length = strlen(module);
    for (const bl_rule *rule = python_rules; rule < python_rules + BL_COUNT_OF(python_rules); rule++)
        if (strncmp(rule->path, module, length) == 0 && rule->path[length] == ':' &&
            strcmp(rule->path + length + 1, name) == 0)
            bytecode->rule = rule;
    bytecode->has_rule = true;
    return bytecode->rule;
}

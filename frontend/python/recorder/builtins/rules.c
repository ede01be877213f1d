/* The one table of callables that the recorder does not simply enter. A C callable that is neither here nor
 * torch's is unknown, and a graph break. */
#include "frontend/python/recorder/builtins/attributes.h"
#include "frontend/python/recorder/builtins/autograd.h"
#include "frontend/python/recorder/builtins/context_variables.h"
#include "frontend/python/recorder/builtins/control_flow.h"
#include "frontend/python/recorder/builtins/formatting.h"
#include "frontend/python/recorder/builtins/iteration.h"
#include "frontend/python/recorder/builtins/numpy_calls.h"
#include "frontend/python/recorder/builtins/objects.h"
#include "frontend/python/recorder/builtins/output.h"
#include "frontend/python/recorder/builtins/recomputation.h"
#include "frontend/python/recorder/builtins/subscripts.h"
#include "frontend/python/recorder/builtins/torch_calls.h"
#include "frontend/python/recorder/builtins/transforms.h"
#include "frontend/python/recorder/builtins/updates.h"
#include "frontend/python/recorder/builtins/usage.h"

/* After the path comes the name of a handler, and then any fields of the rule. */
#define RULE(path_, ...) {.path = path_, .handle = bl_handle_##__VA_ARGS__}
#define PURE(path) RULE(path, pure)
#define USAGE(path, ...) RULE(path, usage, .usage = BL_USAGE(__VA_ARGS__))
#define POLYFILL(path, polyfill_path) RULE(path, polyfill, .polyfill = (polyfill_path))
/* A polyfill for a method that CPython runs in one step, whatever other threads do. */
#define UPDATE(path, polyfill_path) RULE(path, update, .polyfill = (polyfill_path))
/* Pure on numbers and strings, and a polyfill on anything else. */
#define SCALARS(path, polyfill_path) RULE(path, scalars, .polyfill = (polyfill_path))
#define IN_PLACE(name) SCALARS("operator:" name, ".operators:in_place")
#define BINARY(name, in_place_name) SCALARS("operator:" name, ".operators:binary"), IN_PLACE(in_place_name)
#define COMPARISONS(owner, ...)                                                                              \
    RULE(owner ".__eq__", __VA_ARGS__), RULE(owner ".__ne__", __VA_ARGS__),                                  \
        RULE(owner ".__lt__", __VA_ARGS__), RULE(owner ".__le__", __VA_ARGS__),                              \
        RULE(owner ".__gt__", __VA_ARGS__), RULE(owner ".__ge__", __VA_ARGS__)
#define SET_OPERATORS(owner)                                                                                 \
    POLYFILL(owner ".__and__", ".containers:set_operator"),                                                  \
        POLYFILL(owner ".__rand__", ".containers:set_operator"),                                             \
        POLYFILL(owner ".__or__", ".containers:set_operator"),                                               \
        POLYFILL(owner ".__ror__", ".containers:set_operator"),                                              \
        POLYFILL(owner ".__sub__", ".containers:set_operator"),                                              \
        POLYFILL(owner ".__rsub__", ".containers:set_operator"),                                             \
        POLYFILL(owner ".__xor__", ".containers:set_operator"),                                              \
        POLYFILL(owner ".__rxor__", ".containers:set_operator"),                                             \
        COMPARISONS(owner, polyfill, .polyfill = ".containers:set_operator")
#define SET_QUERIES(owner)                                                                                   \
    SET_OPERATORS(owner), RULE(owner ".__contains__", set_contains), RULE(owner ".__iter__", iter_slot),     \
        USAGE(owner ".__len__", BL_USE_CONTAINER), POLYFILL(owner ".__repr__", ".text:set_repr"),            \
        USAGE(owner ".copy", BL_USE_CONTAINER), USAGE(owner ".union", BL_USE_CONTAINER, BL_USE_KEYS),        \
        USAGE(owner ".intersection", BL_USE_CONTAINER, BL_USE_SOME_KEYS),                                    \
        USAGE(owner ".difference", BL_USE_CONTAINER, BL_USE_KEYS),                                           \
        USAGE(owner ".symmetric_difference", BL_USE_CONTAINER, BL_USE_KEYS),                                 \
        USAGE(owner ".issubset", BL_USE_CONTAINER, BL_USE_KEYS),                                             \
        USAGE(owner ".issuperset", BL_USE_CONTAINER, BL_USE_SOME_KEYS),                                      \
        USAGE(owner ".isdisjoint", BL_USE_CONTAINER, BL_USE_SOME_KEYS)
#define SEQUENCE(owner)                                                                                      \
    RULE(owner ".__getitem__", sequence_item, .polyfill = ".containers:item_by_index"),                      \
        RULE(owner ".__len__", length_slot), RULE(owner ".__iter__", iter_slot),                             \
        RULE(owner ".__contains__", constants, .polyfill = ".containers:sequence_contains"),                 \
        COMPARISONS(owner, constants, .polyfill = ".containers:compare_sequences"),                          \
        RULE(owner ".index", constants, .polyfill = ".containers:index"),                                    \
        RULE(owner ".count", constants, .polyfill = ".containers:count"),                                    \
        RULE(owner ".__add__", concatenate, .polyfill = ".containers:concatenate"),                          \
        USAGE(owner ".__mul__", BL_USE_CONTAINER, BL_USE_VALUE),                                             \
        USAGE(owner ".__rmul__", BL_USE_CONTAINER, BL_USE_VALUE),                                            \
        POLYFILL(owner ".__repr__", ".text:sequence_repr")
#define VIEW(owner)                                                                                          \
    RULE(owner ".__iter__", iter_slot), RULE(owner ".__reversed__", iter_slot),                              \
        RULE(owner ".__len__", length_slot)
#define DICT_METHODS(owner)                                                                                  \
    RULE(owner ".__setitem__", dict_write), RULE(owner ".__delitem__", dict_write, .deletes = true),         \
        RULE(owner ".__iter__", iter_slot), RULE(owner ".__reversed__", iter_slot),                          \
        USAGE(owner ".keys", BL_USE_TYPE), USAGE(owner ".values", BL_USE_TYPE),                              \
        USAGE(owner ".items", BL_USE_TYPE), USAGE(owner ".clear", BL_USE_MUTATED),                           \
        POLYFILL(owner ".__init__", ".mappings:update"), POLYFILL(owner ".update", ".mappings:update"),      \
        POLYFILL(owner ".__ior__", ".mappings:merge_in_place"),                                              \
        POLYFILL(owner ".__or__", ".mappings:merge"), POLYFILL(owner ".copy", ".mappings:copy"),             \
        UPDATE(owner ".pop", ".mappings:pop"), UPDATE(owner ".setdefault", ".mappings:set_default"),         \
        POLYFILL(owner ".popitem", ".mappings:pop_item"),                                                    \
        POLYFILL(owner ".fromkeys", ".mappings:from_keys"), POLYFILL(owner ".__eq__", ".mappings:compare"),  \
        POLYFILL(owner ".__ne__", ".mappings:compare"), POLYFILL(owner ".__repr__", ".text:mapping_repr")
#define TRANSFORM(path) RULE("torch._functorch." path, restated, .polyfill = ".transforms:transform")
#define LOG_METHOD(name) RULE("logging:Logger." name, log, .helper = ".output:logs_plainly")

/* The first rule for a callable holds. A path that ends in * covers the C callables of a module or type. */
const bl_rule bl_c_rules[] = {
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
    RULE("operator:is_", is),
    RULE("operator:is_not", is, .negates = true),
    RULE("operator:truth", truth),
    RULE("operator:not_", truth, .negates = true),
    RULE("operator:contains", contains),
    RULE("brushless._native:lacks", contains, .negates = true),
    RULE("operator:getitem", subscript, .special_method = "__getitem__"),
    RULE("operator:setitem", subscript, .special_method = "__setitem__"),
    RULE("operator:delitem", subscript, .special_method = "__delitem__"),
    USAGE("operator:itemgetter", BL_USE_STORED),
    POLYFILL("operator:itemgetter.__call__", ".objects:call_item_getter"),
    USAGE("operator:methodcaller", BL_USE_VALUE, BL_USE_STORED),
    POLYFILL("operator:methodcaller.__call__", ".objects:call_method_caller"),
    USAGE("operator:attrgetter", BL_USE_VALUE),
    POLYFILL("operator:attrgetter.__call__", ".objects:call_attribute_getter"),

    /* Attributes, types and construction. */
    RULE("builtins:getattr", getattr),
    RULE("builtins:hasattr", getattr, .only_tests = true),
    RULE("builtins:setattr", setattr, .special_method = "__setattr__"),
    RULE("builtins:delattr", setattr, .special_method = "__delattr__"),
    RULE("builtins:object.__getattribute__", object_getattribute),
    RULE("types:UnionType.__getattribute__", object_getattribute),
    RULE("builtins:type.__getattribute__", type_getattribute),
    RULE(".modes:PybindClass.__getattribute__", type_getattribute),
    RULE("types:FunctionType.__repr__", read),
    RULE("types:ModuleType.__getattribute__", module_getattribute),
    RULE("types:MethodType.__getattribute__", method_getattribute),
    RULE("builtins:super.__getattribute__", super_getattribute),
    RULE("_thread:_local.__getattribute__", local_getattribute),
    RULE("_thread:_local.__setattr__", unrecorded),
    RULE("builtins:object.__setattr__", object_setattr),
    RULE("builtins:object.__delattr__", object_setattr, .deletes = true),
    RULE("builtins:type.__setattr__", unrecorded),
    RULE("builtins:type.__delattr__", unrecorded),
    RULE("types:FunctionType.__get__", descriptor_get),
    RULE("builtins:property.__get__", descriptor_get),
    RULE("builtins:classmethod.__get__", descriptor_get),
    RULE("builtins:staticmethod.__get__", descriptor_get),
    RULE("types:GetSetDescriptorType.__get__", descriptor_get),
    RULE("types:MemberDescriptorType.__get__", descriptor_get),
    RULE("types:MethodDescriptorType.__get__", descriptor_get),
    RULE("types:WrapperDescriptorType.__get__", descriptor_get),
    RULE("builtins:property.__set__", descriptor_set),
    RULE("builtins:property.__delete__", descriptor_set, .deletes = true),
    RULE("types:GetSetDescriptorType.__set__", descriptor_set),
    RULE("types:GetSetDescriptorType.__delete__", descriptor_set, .deletes = true),
    RULE("types:MemberDescriptorType.__set__", descriptor_set),
    RULE("types:MemberDescriptorType.__delete__", descriptor_set, .deletes = true),
    POLYFILL("builtins:property.__init__", ".classes:initialize_property"),
    POLYFILL("builtins:staticmethod.__call__", ".objects:call_static_method"),
    RULE("builtins:super", super),
    RULE("builtins:type", type),
    RULE("builtins:callable", callable),
    RULE("builtins:id", id),
    RULE("builtins:globals", globals),
    POLYFILL("builtins:vars", ".objects:variables"),
    RULE("builtins:isinstance", isinstance, .polyfill = ".classes:is_instance"),
    POLYFILL("builtins:issubclass", ".classes:is_subclass"),
    POLYFILL("builtins:type.__instancecheck__", ".classes:instance_check"),
    RULE("builtins:type.__subclasscheck__", subclass_check),
    POLYFILL("_abc:_abc_instancecheck", ".classes:abstract_instance_check"),
    RULE("_abc:_abc_subclasscheck", read),
    RULE("builtins:type.__call__", construct, .polyfill = ".classes:construct"),
    USAGE("builtins:type.__or__", BL_USE_ANNOTATION),
    USAGE("builtins:type.__ror__", BL_USE_ANNOTATION),
    USAGE("types:UnionType.__or__", BL_USE_ANNOTATION),
    RULE("builtins:type.__subclasses__", unrecorded),
    RULE("builtins:type.__repr__", read),
    USAGE("builtins:object", BL_USE_STORED),
    RULE("builtins:object.__new__", new, .usage = BL_USAGE(BL_USE_STORED)),
    USAGE("builtins:object.__init__", BL_USE_TYPE),
    POLYFILL("builtins:object.__eq__", ".operators:object_equal"),
    POLYFILL("builtins:object.__ne__", ".operators:object_unequal"),
    COMPARISONS("builtins:object", usage, .usage = BL_USAGE(BL_USE_STORED)),
    RULE("builtins:object.__repr__", unrecorded),
    RULE("builtins:object.__hash__", unrecorded),
    POLYFILL("builtins:object.__str__", ".text:object_str"),
    POLYFILL("builtins:object.__format__", ".text:object_format"),
    POLYFILL("builtins:object.__reduce_ex__", ".classes:reduce"),
    RULE("builtins:BaseException.__new__", new, .usage = BL_USAGE(BL_USE_STORED)),
    RULE("builtins:BaseException.__init__", local_only, .usage = BL_USAGE(BL_USE_STORED)),
    POLYFILL("builtins:BaseException.__str__", ".text:exception_str"),
    RULE("builtins:KeyError.__str__", unrecorded),
    RULE("builtins:BaseException.__repr__", unrecorded),
    RULE("builtins:BaseException.with_traceback", unrecorded),
    RULE("sys:exc_info", handled_exception),
    RULE("sys:exception", handled_exception),
    USAGE("types:MethodType", BL_USE_TYPE),
    COMPARISONS("types:MethodType", polyfill, .polyfill = ".operators:compare_methods"),
    COMPARISONS("types:MethodWrapperType", polyfill, .polyfill = ".operators:compare_methods"),
    COMPARISONS("types:BuiltinFunctionType", polyfill, .polyfill = ".operators:compare_methods"),
    POLYFILL("types:SimpleNamespace", ".classes:make_namespace"),
    RULE("types:SimpleNamespace.__new__", new, .usage = BL_USAGE(BL_USE_STORED)),
    POLYFILL("types:SimpleNamespace.__init__", ".classes:fill_namespace"),
    POLYFILL("functools:partial", ".objects:make_partial"),
    POLYFILL("functools:partial.__call__", ".objects:call_partial"),
    RULE("functools:partial.__setstate__", local_only, .usage = BL_USAGE(BL_USE_STORED)),
    RULE("functools:_lru_cache_wrapper.__call__", cached_call),
    POLYFILL("functools:reduce", ".iteration:reduce"),
    POLYFILL("builtins:__import__", ".statements:import_module"),

    /* Numbers and text. */
    RULE("builtins:bool", truth),
    SCALARS("builtins:int", ".operators:convert"),
    SCALARS("builtins:float", ".operators:convert"),
    RULE("builtins:complex", scalars),
    RULE("builtins:bytes", scalars),
    RULE("builtins:range", range, .polyfill = ".operators:with_indices"),
    USAGE("builtins:slice", BL_USE_STORED),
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
    RULE("builtins:str.__iter__", iter_slot),
    RULE("builtins:bytes.__iter__", iter_slot),
    RULE("builtins:range.__iter__", iter_slot),
    RULE("builtins:range.__reversed__", iter_slot),
    RULE("builtins:str.format", interpolate),
    RULE("builtins:str.__mod__", interpolate),
    RULE("builtins:str.format_map", unrecorded),
    RULE("builtins:str.*", scalar_method),
    RULE("builtins:bytes.*", scalar_method),
    RULE("builtins:int.*", scalar_method),
    RULE("builtins:bool.*", scalar_method),
    RULE("builtins:float.*", scalar_method),
    RULE("builtins:complex.*", scalar_method),
    RULE("builtins:range.*", scalar_method),
    RULE("types:NoneType.*", scalar_method),
    RULE("torch:dtype.*", scalar_method),
    PURE("builtins:slice.indices"),
    COMPARISONS("builtins:slice", scalar_method),
    POLYFILL("math:prod", ".iteration:product"),
    USAGE("math:fsum", BL_USE_VALUES),
    USAGE("math:dist", BL_USE_VALUES),
    SCALARS("math:*", ".operators:on_numbers"),
    USAGE("bisect:bisect_left", BL_USE_VALUE),
    USAGE("bisect:bisect_right", BL_USE_VALUE),
    USAGE("re:Pattern.*", BL_USE_VALUE),
    RULE("re:Match.*", local_only, .usage = BL_USAGE(BL_USE_STORED, BL_USE_VALUE)),

    /* Sequences. */
    RULE("builtins:len", length, .polyfill = ".containers:length"),
    USAGE("builtins:tuple", BL_USE_ITEMS),
    USAGE("builtins:list", BL_USE_ITEMS),
    RULE("builtins:tuple.__new__", new, .usage = BL_USAGE(BL_USE_STORED, BL_USE_ITEMS)),
    RULE("builtins:list.__new__", new, .usage = BL_USAGE(BL_USE_STORED)),
    USAGE("builtins:list.__init__", BL_USE_MUTATED, BL_USE_ITEMS),
    SEQUENCE("builtins:tuple"),
    SEQUENCE("builtins:list"),
    USAGE("builtins:tuple.__hash__", BL_USE_VALUE),
    USAGE("builtins:tuple.__getnewargs__", BL_USE_CONTAINER),
    USAGE("builtins:tuple.__class_getitem__", BL_USE_ANNOTATION),
    USAGE("builtins:list.__class_getitem__", BL_USE_ANNOTATION),
    USAGE("builtins:dict.__class_getitem__", BL_USE_ANNOTATION),
    USAGE("builtins:set.__class_getitem__", BL_USE_ANNOTATION),
    USAGE("types:GenericAlias", BL_USE_ANNOTATION),
    USAGE("types:GenericAlias.__or__", BL_USE_ANNOTATION),
    USAGE("types:UnionType.__ror__", BL_USE_ANNOTATION),
    RULE("builtins:list.__reversed__", iter_slot),
    RULE("builtins:list.__setitem__", sequence_write),
    RULE("builtins:list.__delitem__", sequence_write),
    RULE("builtins:list.append", append),
    POLYFILL("builtins:list.extend", ".containers:extend"),
    POLYFILL("builtins:list.__iadd__", ".containers:extend"),
    USAGE("builtins:list.__imul__", BL_USE_MUTATED, BL_USE_VALUE),
    USAGE("builtins:list.insert", BL_USE_MUTATED, BL_USE_VALUE, BL_USE_STORED),
    USAGE("builtins:list.pop", BL_USE_MUTATED, BL_USE_VALUE),
    USAGE("builtins:list.clear", BL_USE_MUTATED),
    USAGE("builtins:list.reverse", BL_USE_MUTATED),
    USAGE("builtins:list.copy", BL_USE_CONTAINER),
    UPDATE("builtins:list.remove", ".containers:remove"),
    UPDATE("builtins:list.sort", ".containers:sort"),
    POLYFILL("builtins:sorted", ".containers:sorted_list"),
    RULE("torch:Size.__getitem__", sequence_item, .polyfill = ".containers:item_by_index"),
    POLYFILL("torch:Size.__add__", ".containers:concatenate_sizes"),
    POLYFILL("torch:Size.__radd__", ".containers:concatenate_sizes"),
    USAGE("torch:Size.__mul__", BL_USE_CONTAINER, BL_USE_VALUE),
    POLYFILL("torch._C:_infer_size", ".modes:broadcast_sizes"),
    POLYFILL("torch:Size.__repr__", ".text:size_repr"),
    USAGE("collections:deque", BL_USE_ITEMS, BL_USE_VALUE),
    RULE("collections:deque.__iter__", iter_slot),
    USAGE("collections:deque.__len__", BL_USE_CONTAINER),
    USAGE("collections:deque.__getitem__", BL_USE_CONTAINER, BL_USE_VALUE),
    USAGE("collections:deque.append", BL_USE_MUTATED, BL_USE_STORED),
    USAGE("collections:deque.appendleft", BL_USE_MUTATED, BL_USE_STORED),
    USAGE("collections:deque.extend", BL_USE_MUTATED, BL_USE_SOME_ITEMS),
    USAGE("collections:deque.extendleft", BL_USE_MUTATED, BL_USE_SOME_ITEMS),
    USAGE("collections:deque.pop", BL_USE_MUTATED),
    USAGE("collections:deque.popleft", BL_USE_MUTATED),
    USAGE("collections:deque.clear", BL_USE_MUTATED),
    USAGE("collections:deque.rotate", BL_USE_MUTATED, BL_USE_VALUE),
    RULE("collections:deque.__contains__", constants, .polyfill = ".containers:sequence_contains"),

    /* Sets. */
    USAGE("builtins:set", BL_USE_KEYS),
    USAGE("builtins:frozenset", BL_USE_KEYS),
    RULE("builtins:set.__new__", new, .usage = BL_USAGE(BL_USE_STORED)),
    USAGE("builtins:set.__init__", BL_USE_MUTATED, BL_USE_KEYS),
    SET_QUERIES("builtins:set"),
    SET_QUERIES("builtins:frozenset"),
    USAGE("builtins:set.add", BL_USE_MUTATED, BL_USE_KEY),
    USAGE("builtins:set.remove", BL_USE_MUTATED, BL_USE_KEY),
    USAGE("builtins:set.discard", BL_USE_MUTATED, BL_USE_KEY),
    USAGE("builtins:set.clear", BL_USE_MUTATED),
    UPDATE("builtins:set.pop", ".containers:pop_member"),
    POLYFILL("builtins:set.update", ".containers:update_set"),
    USAGE("builtins:set.difference_update", BL_USE_MUTATED, BL_USE_SOME_KEYS),
    USAGE("builtins:set.intersection_update", BL_USE_MUTATED, BL_USE_SOME_KEYS),
    USAGE("builtins:set.symmetric_difference_update", BL_USE_MUTATED, BL_USE_KEYS),
    POLYFILL("builtins:set.__ior__", ".containers:set_in_place"),
    POLYFILL("builtins:set.__iand__", ".containers:set_in_place"),
    POLYFILL("builtins:set.__isub__", ".containers:set_in_place"),
    POLYFILL("builtins:set.__ixor__", ".containers:set_in_place"),

    /* Mappings. */
    POLYFILL("builtins:dict", ".classes:construct_builtin"),
    POLYFILL("collections:OrderedDict", ".classes:construct_builtin"),
    POLYFILL("collections:defaultdict", ".classes:construct_builtin"),
    RULE("builtins:dict.__new__", new, .usage = BL_USAGE(BL_USE_STORED)),
    DICT_METHODS("builtins:dict"),
    DICT_METHODS("collections:OrderedDict"),
    RULE("builtins:dict.__getitem__", dict_item),
    RULE("builtins:dict.get", dict_get),
    RULE("builtins:dict.__contains__", dict_contains),
    RULE("builtins:dict.__len__", length_slot),
    USAGE("collections:OrderedDict.move_to_end", BL_USE_MUTATED, BL_USE_KEY, BL_USE_VALUE),
    POLYFILL("collections:defaultdict.__init__", ".mappings:initialize_default"),
    RULE("collections:defaultdict.__missing__", begin_update, .polyfill = ".mappings:fill_missing"),
    UPDATE("_collections:_count_elements", ".mappings:count_elements"),
    VIEW(".mappings:Keys"),
    VIEW(".mappings:Values"),
    VIEW(".mappings:Items"),
    VIEW(".mappings:OrderedKeys"),
    VIEW(".mappings:OrderedValues"),
    VIEW(".mappings:OrderedItems"),
    SET_OPERATORS(".mappings:Keys"),
    POLYFILL(".mappings:Keys.__contains__", ".mappings:forward"),
    USAGE(".mappings:Keys.isdisjoint", BL_USE_CONTAINER, BL_USE_SOME_KEYS),
    POLYFILL(".mappings:Items.__contains__", ".mappings:has_item"),
    USAGE("types:MappingProxyType", BL_USE_TYPE),
    RULE("types:MappingProxyType.__iter__", iter_slot),
    RULE("types:MappingProxyType.__len__", length_slot),
    POLYFILL("types:MappingProxyType.*", ".mappings:forward"),

    /* Iteration. */
    RULE("builtins:iter", iter, .polyfill = ".iteration:iterate"),
    RULE("builtins:next", next, .polyfill = ".iteration:next_item"),
    RULE("builtins:enumerate.__iter__", iter_slot),
    RULE("types:GeneratorType.__next__", next),
    RULE("types:GeneratorType.send", send),
    RULE("types:CoroutineType.send", send),
    RULE("types:GeneratorType.throw", unrecorded),
    RULE("types:GeneratorType.close", unrecorded),
    RULE("types:CoroutineType.throw", unrecorded),
    RULE("types:CoroutineType.close", unrecorded),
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
    USAGE("itertools:chain", BL_USE_STORED),
    POLYFILL("itertools:chain.from_iterable", ".iteration:make_chain"),
    POLYFILL("itertools:islice", ".iteration:make_slice"),
    RULE("builtins:reversed.__setstate__", local_only, .usage = BL_USAGE(BL_USE_STORED, BL_USE_VALUE)),
    POLYFILL("itertools:takewhile", ".iteration:make_applier"),
    POLYFILL("itertools:dropwhile", ".iteration:make_applier"),
    POLYFILL("itertools:compress", ".iteration:make_compress"),
    RULE(".iteration:SequenceIterator.__setstate__", local_only,
         .usage = BL_USAGE(BL_USE_STORED, BL_USE_VALUE)),
    USAGE("itertools:cycle", BL_USE_LAZY_ITEMS),
    USAGE("itertools:pairwise", BL_USE_LAZY_ITEMS),
    USAGE("itertools:zip_longest", BL_USE_LAZY_ITEMS),
    USAGE("itertools:count", BL_USE_VALUE),
    USAGE("itertools:repeat", BL_USE_STORED, BL_USE_VALUE),
    USAGE("itertools:product", BL_USE_ITEMS),
    USAGE("itertools:permutations", BL_USE_ITEMS, BL_USE_VALUE),
    USAGE("itertools:combinations", BL_USE_ITEMS, BL_USE_VALUE),
    USAGE("itertools:combinations_with_replacement", BL_USE_ITEMS, BL_USE_VALUE),

    /* The process. */
    RULE("builtins:print", print),
    RULE("_warnings:warn", warn, .helper = ".output:warns_plainly"),
    RULE("sys:getrecursionlimit", read),
    RULE("contextvars:ContextVar.get", context_get),
    RULE("contextvars:ContextVar.set", context_set),
    RULE("contextvars:ContextVar.reset", context_reset),
    RULE("_thread:get_ident", read),
    RULE("torch._C:_accelerator_getAccelerator", read),
    RULE("_thread:RLock.*", unrecorded),
    RULE("_thread:LockType.*", unrecorded),
    RULE("weakref:ref", unrecorded),
    RULE("weakref:ref.__call__", weak_reference),

    /* What only some versions have. */
    RULE("itertools:batched", usage, .usage = BL_USAGE(BL_USE_LAZY_ITEMS, BL_USE_VALUE),
         .is_absent = !BL_HAS_BATCHED),
    RULE("types:UnionType.__class_getitem__", usage, .usage = BL_USAGE(BL_USE_ANNOTATION),
         .is_absent = !BL_UNION_IS_SUBSCRIPTABLE),
    RULE("_warnings:_acquire_lock", unrecorded, .is_absent = !BL_WARNINGS_HAVE_LOCK),
    RULE("_warnings:_release_lock", unrecorded, .is_absent = !BL_WARNINGS_HAVE_LOCK),
    RULE("_warnings:_filters_mutated_lock_held", unrecorded, .is_absent = !BL_WARNINGS_HAVE_LOCK),
    RULE("_warnings:_filters_mutated", unrecorded, .is_absent = BL_WARNINGS_HAVE_LOCK),

    /* torch's modes. */
    RULE("torch._C:_has_torch_function", has_torch_function, .takes_sequence = true),
    RULE("torch._C:_has_torch_function_unary", has_torch_function),
    RULE("torch._C:_has_torch_function_variadic", has_torch_function),
    RULE("torch._C:_push_on_torch_function_stack", push_mode),
    RULE("torch._C:_pop_torch_function_stack", pop_mode),
    RULE("torch._C:_len_torch_function_stack", count_modes),
    RULE("torch._C:_get_function_stack_at", mode_at),
    RULE("torch._C:_is_torch_function_mode_enabled", modes_are_enabled),
    RULE("torch._C:_disabled_torch_function_impl", without_overrides,
         .polyfill = ".modes:call_without_overrides"),
    RULE("torch:device.__enter__", restated, .polyfill = ".modes:enter_device"),
    RULE("torch:device.__exit__", restated, .polyfill = ".modes:exit_device"),
    RULE(".modes:TENSOR_TYPE_CHECK", is_of_tensor_type, .polyfill = ".modes:is_of_tensor_type"),
    COMPARISONS("torch:device", scalar_method),
    PURE("torch:device.__str__"),
    PURE("torch:device.__repr__"),
    RULE("torch._C:_group_tensors_by_device_and_dtype", restated, .polyfill = ".modes:group_tensors"),
    RULE("torch._C:TensorBase.retain_grad", watch_gradient),
    RULE("torch._C:_FunctionBase.apply", restated, .polyfill = ".autograd:apply_function"),
    RULE("torch._C:Generator", unrecorded),
    RULE("torch._C:Generator.*", unrecorded),
    RULE("torch._C:ScriptFunction.__call__", scripted),
    RULE("torch._C:ScriptMethod.__call__", scripted),
    /* No functorch level is active, or the call would run uncompiled. */
    RULE("torch._C._functorch:unwrap_if_dead", first_argument),

    /* Our own. */
    RULE("brushless._native:is_compiling", is_compiling),
    RULE("brushless._native:graph_break", graph_break),
    RULE("brushless._native:advance", advance),
    RULE("brushless._native:borrow", borrow),
    RULE("brushless._native:entered", entered),
    RULE("brushless._native:parts", parts),
    RULE("brushless._native:fields", parts),
    RULE("brushless._native:set_field", local_only, .usage = BL_USAGE(BL_USE_STORED)),
    RULE("brushless._native:take_count", take_count),
    RULE("brushless._native:allows", allows),
    RULE("brushless._native:exhaust", local_only, .usage = BL_USAGE(BL_USE_STORED)),
    RULE("brushless._native:checked", checked),
    RULE("brushless._native:purely", purely),
    RULE("brushless._native:unrecorded", unrecorded, .is_intrinsic = true),
    RULE("brushless._native:special", special),
    RULE("brushless._native:lookup", lookup),
    RULE("brushless._native:mapping_of", mapping_of),
    RULE("brushless._native:read_descriptor", descriptor_get, .is_intrinsic = true),
    RULE("brushless._native:type_name", read),
    PURE("brushless._native:join"),
    POLYFILL("brushless._native:exit_with_error", ".statements:exit_with_error"),
    USAGE("brushless._native:traceback_of", BL_USE_LOCAL),
    {0},
};

/* By module and qualified name, so that none of them has to be imported. */
const bl_rule bl_python_rules[] = {
    LOG_METHOD("debug"),
    LOG_METHOD("info"),
    LOG_METHOD("warning"),
    LOG_METHOD("error"),
    LOG_METHOD("critical"),
    LOG_METHOD("log"),
    RULE("logging:Logger.exception", unrecorded),
    RULE("logging:Logger.isEnabledFor", read),
    RULE("logging:getLogger", read),
    RULE("threading:Event.is_set", synchronize),
    RULE("re:_compile", read),
    RULE("functools:singledispatch.<locals>.dispatch", read),
    USAGE("collections.abc:_CallableGenericAlias.__new__", BL_USE_ANNOTATION),
    RULE("copy:deepcopy", copy),
    /* The engine runs the compiled backward nodes. */
    RULE("torch._tensor:Tensor.backward", unrecorded),
    RULE("torch.autograd:backward", unrecorded),
    RULE("torch.autograd:grad", unrecorded),
    RULE("torch._tensor:Tensor.register_hook", watch_gradient),
    RULE("brushless._autograd.custom:join", join),
    RULE("torch._higher_order_ops.cond:cond", restated, .polyfill = ".control_flow:cond"),
    RULE("torch._higher_order_ops.cond:CondOp.__call__", restated, .polyfill = ".control_flow:cond_operator"),
    RULE("torch._higher_order_ops.while_loop:while_loop", restated, .polyfill = ".control_flow:while_loop"),
    RULE("torch._higher_order_ops.scan:scan", restated, .polyfill = ".control_flow:scan"),
    RULE("torch._higher_order_ops.associative_scan:associative_scan", restated,
         .polyfill = ".control_flow:associative_scan"),
    RULE("torch.nn.attention.flex_attention:flex_attention", restated,
         .polyfill = ".control_flow:flex_attention"),
    RULE("brushless._polyfills.control_flow:begin", begin_body, .helper = ".control_flow:make_watcher"),
    RULE("brushless._polyfills.control_flow:is_speculating", is_speculating),
    RULE("brushless._polyfills.control_flow:parameters", body_parameters, .helper = ".control_flow:copy_all"),
    RULE("brushless._polyfills.control_flow:cut_arm", cut_arm),
    RULE("brushless._polyfills.control_flow:end_branch", end_branch, .helper = ".control_flow:run_plainly"),
    RULE("brushless._polyfills.control_flow:end_loop", end_loop, .helper = ".control_flow:run_plainly"),
    RULE("brushless._polyfills.control_flow:end_in_line", end_in_line),
    RULE("brushless._polyfills.control_flow:give_up", give_up_body),
    RULE("torch.utils.checkpoint:checkpoint", restated, .polyfill = ".recomputation:checkpoint"),
    RULE("brushless._polyfills.recomputation:begin", begin_recomputed,
         .helper = ".recomputation:start_eagerly"),
    RULE("brushless._polyfills.recomputation:end", end_recomputed),
    RULE("torch.distributed.tensor._api:DTensor.from_local", from_local,
         .polyfill = ".modes:from_collective"),
    RULE("torch.optim._adafactor:_single_tensor_adafactor", for_torch, .polyfill = ".optimizers:adafactor"),
    RULE("torch.optim._adafactor:_multi_tensor_adafactor", for_torch, .polyfill = ".optimizers:adafactor"),
    RULE("torch.autograd.profiler:record_function.__init__", for_torch,
         .polyfill = ".modes:make_silent_range"),
    RULE("torch.autograd.profiler:record_function.__enter__", for_torch,
         .polyfill = ".modes:enter_silent_range"),
    /* These look an operator up once, and keep it as an attribute. */
    RULE("torch._ops:_OpNamespace.__getattr__", unrecorded),
    RULE("torch._ops:OpOverloadPacket.__getattr__", unrecorded),
    TRANSFORM("apis:vmap.<locals>.wrapped"),
    TRANSFORM("apis:grad.<locals>.wrapper"),
    TRANSFORM("apis:grad_and_value.<locals>.wrapper"),
    TRANSFORM("eager_transforms:jacrev.<locals>.wrapper_fn"),
    RULE("brushless._polyfills.transforms:begin", begin_transform, .helper = ".transforms:import_helpers"),
    RULE("brushless._polyfills.transforms:end", end_transform),
    /* What vjp returns holds functorch's wrappers. */
    RULE("torch._functorch.eager_transforms:vjp", enter_in_transform),
    RULE("torch._functorch.eager_transforms:_vjp_with_argnums.<locals>.wrapper", enter_in_transform),
    RULE("torch._functorch.eager_transforms:_autograd_grad", call_in_transform),
    /* All threads share the level of forward-mode derivatives. */
    RULE("torch._functorch.eager_transforms:jvp", forward_mode),
    RULE("torch._functorch.eager_transforms:jacfwd.<locals>.wrapper_fn", forward_mode),
    RULE("torch._functorch.eager_transforms:linearize", unrecorded),
    RULE("torch._functorch.eager_transforms:functionalize.<locals>.wrapped", unrecorded),
    RULE("torch._functorch.autograd_function:CustomFunctionHigherOrderOperator.__call__", restated,
         .polyfill = ".transforms:apply_custom"),
    RULE("brushless._torch.transforms:apply_function", call_in_transform),
    /* These do their work once in a process. */
    PURE("torch._functorch.vmap:lazy_load_decompositions"),
    PURE("torch._functorch.predispatch:lazy_load_decompositions"),
    /* All threads share what these set or save, so each runs in its place, and in one step. */
    RULE("torch.nn.attention:_cur_sdpa_kernel_backends", unrecorded),
    RULE("torch.nn.attention:_sdpa_kernel", unrecorded),
    RULE("torch.backends.cudnn:set_flags", unrecorded),
    RULE("torch.backends.mkldnn:set_flags", unrecorded),
    RULE("torch.backends:_get_fp32_precision_state", unrecorded),
    RULE("torch.backends:_set_fp32_precision_state", unrecorded),
    RULE("torch.random:manual_seed", unrecorded),
    /* These take a tensor apart, down to its storage. */
    RULE("torch._tensor:Tensor.__deepcopy__", unrecorded),
    RULE("torch._tensor:Tensor.__reduce_ex__", unrecorded),
    RULE("torch._utils:_rebuild_tensor_v2", unrecorded),
    RULE("torch.nn.modules.transformer:TransformerEncoder.forward", restated, .polyfill = ".layers:encode"),
    RULE("torch.nn.modules.transformer:_detect_is_causal_mask", enter, .expects_truth = true),
    /* Where one of these tests fails, the distribution that asks goes on to raise. */
    RULE("torch.distributions.constraints:_Symmetric.check", enter, .expects_truth = true),
    RULE("torch.distributions.constraints:_PositiveDefinite.check", enter, .expects_truth = true),
    RULE("torch.distributions.constraints:_PositiveSemidefinite.check", enter, .expects_truth = true),
    PURE("torch.torch_version:TorchVersion._cmp_wrapper"),
    /* einops caches these, which depend on their arguments alone. The first keeps its sizes symbolic. */
    RULE("einops.einops:_reconstruct_from_shape_uncached", enter, .needs_no_cache = true),
    RULE("einops.einops:_prepare_transformation_recipe", pure, .needs_no_cache = true),
    RULE("einops.einops:_compactify_pattern_for_einsum", pure, .needs_no_cache = true),
    RULE("einops.packing:analyze_pattern", pure, .needs_no_cache = true),
    /* Text that is deferred must be made before the options change. */
    RULE("torch._tensor_str:set_printoptions", unrecorded),
    RULE("torch._tensor:Tensor.__format__", tensor_text),
    RULE("torch._tensor:Tensor.__repr__", tensor_text),
    /* Told that it is being compiled, this swaps its context variable for a global that all threads share. */
    RULE("transformers.utils.output_capturing:CompileableContextVar.set", beside_threads,
         .polyfill = ".modes:set_in_context"),
    /* torchao asks these at every layer, and the answers hold for the life of a process. */
    PURE("torchao.utils:_cpu_is_amx_tile_supported"),
    PURE("torchao.utils:_cpu_is_vnni_supported"),
    PURE("torchao.utils:torch_version_at_least"),
    RULE("torch.compiler:is_compiling", is_compiling, .is_from_torch = true),
    RULE("torch._utils:is_compiling", is_compiling, .is_from_torch = true),
    RULE("torch._dynamo.external_utils:is_compiling", is_compiling, .is_from_torch = true),
    RULE("torch._dynamo.decorators:graph_break", graph_break, .is_from_torch = true),
    RULE("torch._dynamo.decorators:mark_dynamic", unrecorded),
    POLYFILL("torch._dynamo.mutation_guard:GenerationTracker.tag", ".modes:leave_untagged"),
    POLYFILL("torch._dynamo.mutation_guard:_GenerationTracker.tag", ".modes:leave_untagged"),
    RULE("torch._dynamo.external_utils:wrap_dunder_call_ctx_manager.<locals>.inner", for_dynamo),
    RULE("torch._compile:_disable_dynamo.<locals>.inner", torch_disable),
    RULE("torch._dynamo.eval_frame:DisableContext.__call__.<locals>._fn", torch_disable),
    RULE("torch._dynamo.eval_frame:_TorchDynamoContext.__call__.<locals>.compile_wrapper", unknown),
    {0},
};

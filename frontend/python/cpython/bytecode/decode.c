/* Turns a code object into instructions, by the rows of opcodes.h. */
#include "frontend/python/cpython/bytecode/flow.h"
#include "frontend/python/cpython/bytecode/opcodes.h"
#include "frontend/python/cpython/frame.h"
#include "frontend/python/cpython/named_objects.h"
#include "frontend/python/cpython/signals.h"
#include "support/memory.h"
#include "support/status.h"

enum { CACHE_OPCODE = 0, OPCODE_COUNT = 256, FIRST_MINOR_VERSION = 11 };

static const bl_opcode *rows[OPCODE_COUNT];

static bool index_opcodes(void) {
    static const bl_opcode *const versions[] = {bl_opcodes_311, bl_opcodes_312, bl_opcodes_313,
                                                bl_opcodes_314};
    _Static_assert(PY_MINOR_VERSION - FIRST_MINOR_VERSION < BL_COUNT_OF(versions),
                   "this CPython has no decoder");
    static bool is_indexed;
    PyObject *numbers = bl_object_at("opcode:opmap");
    if (numbers == NULL || is_indexed)
        return is_indexed;
    for (int version = 0; version <= PY_MINOR_VERSION - FIRST_MINOR_VERSION; version++) {
        for (const bl_opcode *row = versions[version]; row->name != NULL; row++) {
            PyObject *number = PyDict_GetItemString(numbers, row->name);
            size_t opcode = number != NULL ? PyLong_AsSize_t(number) : OPCODE_COUNT;
            if (opcode < OPCODE_COUNT)
                rows[opcode] = row;
        }
    }
    return is_indexed = true;
}

static bl_opcode translate(int opcode, int argument) {
    bl_opcode row = rows[opcode] != NULL ? *rows[opcode] : (bl_opcode){0};
    row.argument = argument;
    if (row.adjust != NULL)
        row.adjust(&row);
    if (row.input_count == BL_COUNTED)
        row.input_count = argument;
    if (row.output_count == BL_COUNTED)
        row.output_count = argument;
    return row;
}

static PyObject *stub_for(const PyCodeObject *code, const bl_opcode *row, PyObject *object) {
    PyObject *make = bl_object_at(".stubs:stub_for");
    if (make == NULL)
        return NULL;
    int operand_count = (int)strlen((const char *)row->operands);
    bool is_named = row->operand == BL_ARGUMENT_NAME;
    bool may_await = code->co_flags & (CO_COROUTINE | CO_ITERABLE_COROUTINE);
    PyObject *function =
        PyObject_CallFunction(make, "siiiOO", row->name, is_named ? row->stub_argument : row->argument,
                              operand_count > 0 ? operand_count : row->input_count, row->output_count,
                              is_named ? object : Py_None, may_await ? Py_True : Py_False);
    /* stub_for() keeps it alive. */
    Py_XDECREF(function);
    return function;
}

static PyObject *object_of(const PyCodeObject *code, const bl_opcode *row) {
    if (row->operand == BL_ARGUMENT_CONSTANT)
        return PyTuple_GET_ITEM(code->co_consts, row->argument);
    if (row->operand == BL_ARGUMENT_NAME)
        return PyTuple_GET_ITEM(code->co_names, row->argument);
    /* It is immortal. */
    if (row->operand == BL_ARGUMENT_SMALL_INT)
        return PyLong_FromLong(row->argument);
    if (row->object != NULL)
        return bl_object_at(row->object);
    if (row->text != NULL)
        return bl_name(row->text);
    return row->operation == BL_DO_APPLY ? Py_None : NULL;
}

/* Leaves the handler alone, and an object that a prefix or a joined instruction has given. */
static bool fill(bl_instruction *instruction, const PyCodeObject *code, const bl_opcode *row, int unit,
                 int next) {
    instruction->operation = row->operation;
    instruction->delivery = row->delivery;
    instruction->argument = row->argument;
    instruction->input_count = row->input_count;
    instruction->pushes_null = row->pushes_null;
    instruction->unit = unit;
    instruction->next = next;
    instruction->target = next + (row->operand == BL_ARGUMENT_BACKWARD ? -row->argument : row->argument);
    memcpy(instruction->operands, row->operands, sizeof row->operands);
    instruction->polyfill = row->polyfill;
    if (instruction->object == NULL)
        instruction->object = object_of(code, row);
    if (row->operation == BL_DO_APPLY)
        instruction->function = bl_object_at(row->function);
    else if (row->operation == BL_DO_STUB || row->operation == BL_DO_LOAD_SPECIAL)
        instruction->function = stub_for(code, row, instruction->object);
    return !PyErr_Occurred();
}

/* Either half can call the program, so they are two instructions. The second takes a unit of the cache. */
static bool split_off_truth(bl_instruction *instructions, int first, const PyCodeObject *code) {
    static const bl_opcode truth = BL_APPLY(TO_BOOL, "operator:truth", (BL_AT_TOP), BL_PUSH, NUMBER, 1);
    int unit = instructions[first].unit, next = instructions[first].next;
    if (next == unit + 1)
        return false;
    instructions[first].next = unit + 1;
    instructions[unit + 1].is_second_half = true;
    return fill(&instructions[unit + 1], code, &truth, unit, next);
}

/* Prefixes join the instruction that they prepare, so CPython can resume at its first unit. */
static bool decode_instructions(PyCodeObject *code, const unsigned char *units, bl_bytecode *bytecode,
                                int unit_count) {
    bl_instruction *instructions = bytecode->instructions;
    int first = 0, last = 0, argument = 0;
    for (int unit = 0, next = 1; unit < unit_count; unit = next++) {
        while (next < unit_count && units[2 * (size_t)next] == CACHE_OPCODE)
            next++;
        argument = argument << 8 | units[2 * (size_t)unit + 1];
        bl_opcode row = translate(units[2 * (size_t)unit], argument);
        if (row.role == BL_ROLE_EXTENSION)
            continue;
        argument = 0;
        if (row.role == BL_ROLE_UNKNOWN ||
            (row.joins != BL_DO_NOTHING && row.joins != instructions[last].operation))
            return false;
        if (row.role == BL_ROLE_PREFIX) {
            if (row.operand == BL_ARGUMENT_CONSTANT)
                instructions[first].object = object_of(code, &row);
            continue;
        }
        if (row.role == BL_ROLE_PROLOGUE && first == bytecode->start) {
            first = bytecode->start = next;
            continue;
        }
        if (row.joins != BL_DO_NOTHING)
            first = last;
        if (row.joins == BL_DO_MAKE_FUNCTION) {
            row.argument |= instructions[last].argument;
            row.input_count += instructions[last].input_count;
        }
        if (!fill(&instructions[first], code, &row, unit, next) ||
            (row.gives_truth && !split_off_truth(instructions, first, code)))
            return false;
        last = first;
        first = next;
    }
    return true;
}

static int read_table_number(const unsigned char **cursor) {
    unsigned number = 0;
    unsigned char byte;
    do {
        byte = *(*cursor)++;
        number = number << 6 | (byte & 0x3f);
    } while (byte & 0x40);
    return (int)number;
}

static void decode_handlers(PyCodeObject *code, bl_bytecode *bytecode, int unit_count) {
    const unsigned char *cursor = (const unsigned char *)PyBytes_AS_STRING(code->co_exceptiontable);
    const unsigned char *end = cursor + PyBytes_GET_SIZE(code->co_exceptiontable);
    while (cursor < end) {
        int first = read_table_number(&cursor);
        int length = read_table_number(&cursor);
        int handler = read_table_number(&cursor);
        int depth_and_flag = read_table_number(&cursor);
        for (int offset = first; offset < first + length && offset < unit_count; offset++) {
            bytecode->instructions[offset].handler = handler;
            bytecode->instructions[offset].handler_depth = depth_and_flag >> 1;
            bytecode->instructions[offset].handler_wants_offset = depth_and_flag & 1;
        }
    }
}

/* CPython walks its table from the start for each line that is asked for. */
static bool decode_lines(PyCodeObject *code, bl_bytecode *bytecode) {
    PyObject *ranges = PyObject_CallMethodNoArgs((PyObject *)code, bl_name("co_lines")), *range, *line;
    int start, end;
    while (ranges != NULL && !PyErr_Occurred() && (range = PyIter_Next(ranges)) != NULL) {
        if (PyArg_ParseTuple(range, "iiO", &start, &end, &line))
            for (int unit = start / 2; unit < end / 2 && unit < bytecode->unit_count; unit++)
                bytecode->instructions[unit].line =
                    line != Py_None ? (int)PyLong_AsLong(line) : code->co_firstlineno;
        Py_DECREF(range);
    }
    Py_XDECREF(ranges);
    return !PyErr_Occurred();
}

static void share_handler(bl_instruction *instruction, const bl_instruction *other) {
    instruction->handler = other->handler;
    instruction->handler_depth = other->handler_depth;
    instruction->handler_wants_offset = other->handler_wants_offset;
}

static bool only_reraises(const bl_instruction *instruction) {
    return instruction->operation == BL_DO_RERAISE && instruction->input_count == 1 &&
           instruction->argument == 0;
}

static void simplify(bl_instruction *instructions, int unit_count) {
    PyObject *truth = bl_object_at("operator:truth");
    for (int offset = unit_count - 1; offset >= 0; offset--) {
        bl_instruction *instruction = &instructions[offset];
        /* A generator with no other handler can be dropped unseen. */
        if (instruction->handler > offset && only_reraises(&instructions[instruction->handler]))
            share_handler(instruction, &instructions[instruction->handler]);
        /* A test and its jump are one, so that each way of a branch on data is a position of its own. */
        const bl_instruction *jump = &instructions[Py_MIN(instruction->next, unit_count - 1)];
        if (instruction->function == truth && instruction->delivery == BL_PUSH && jump->function == truth &&
            (jump->delivery == BL_JUMP_IF_TRUE || jump->delivery == BL_JUMP_IF_FALSE)) {
            instruction->delivery = jump->delivery;
            instruction->target = jump->target;
            instruction->next = jump->next;
        }
    }
    /* CPython's table can leave out the jump that closes a loop, where we look for signals. */
    for (int offset = 0; offset < unit_count; offset++)
        if (instructions[offset].delivery == BL_JUMP && instructions[offset].handler == BL_NO_HANDLER)
            share_handler(&instructions[offset], &instructions[instructions[offset].target]);
}

static bool decode_units(PyCodeObject *code, const unsigned char *units, bl_bytecode *bytecode,
                         int unit_count) {
    for (int offset = 0; offset < unit_count; offset++)
        bytecode->instructions[offset].handler = BL_NO_HANDLER;
    decode_handlers(code, bytecode, unit_count);
    if (!decode_lines(code, bytecode) || !decode_instructions(code, units, bytecode, unit_count))
        return false;
    simplify(bytecode->instructions, unit_count);
    bl_find_updates(bytecode);
    return true;
}

static bl_code_kind code_kind_of(PyObject *globals) {
    const char *module = bl_text_of(PyDict_GetItemString(globals, "__name__"));
    static const char polyfills[] = "brushless._polyfills.";
    if (strncmp(module, polyfills, sizeof polyfills - 1) == 0)
        return BL_POLYFILL_CODE;
    return strcmp(module, "torch") == 0 || strncmp(module, "torch.", strlen("torch.")) == 0 ? BL_TORCH_CODE
                                                                                            : BL_USER_CODE;
}

static bool is_standard_library(PyObject *globals) {
    const char *module = bl_text_of(PyDict_GetItemString(globals, "__name__"));
    PyObject *names = PySys_GetObject("stdlib_module_names");
    PyObject *package = PyUnicode_FromStringAndSize(module, (Py_ssize_t)strcspn(module, "."));
    bool is_listed =
        package != NULL && names != NULL && PyFrozenSet_Check(names) && PySet_Contains(names, package) == 1;
    Py_XDECREF(package);
    return is_listed;
}

bool bl_is_users_module(PyObject *globals) {
    bool calls_methods =
        strcmp(bl_text_of(PyDict_GetItemString(globals, "__name__")), "brushless._methods") == 0;
    return code_kind_of(globals) == BL_USER_CODE && !is_standard_library(globals) && !calls_methods;
}

static bl_bytecode *decode(PyCodeObject *code, PyObject *globals) {
    static uint64_t last_id;
    PyObject *units = PyCode_GetCode(code);
    if (units == NULL)
        return NULL;
    int unit_count = (int)(PyBytes_GET_SIZE(units) / 2);
    bl_bytecode *bytecode = bl_allocate(sizeof *bytecode + (size_t)unit_count * sizeof(bl_instruction));
    if (bytecode != NULL) {
        bytecode->id = ++last_id;
        bytecode->unit_count = unit_count;
        bytecode->kind = code_kind_of(globals);
        bytecode->is_users = bl_is_users_module(globals);
        bytecode->is_supported =
            code->co_flags & CO_OPTIMIZED && !(code->co_flags & CO_ASYNC_GENERATOR) && index_opcodes() &&
            bl_prepare_offsets(code, unit_count) &&
            decode_units(code, (const unsigned char *)PyBytes_AS_STRING(units), bytecode, unit_count);
    }
    Py_DECREF(units);
    if (!PyErr_Occurred())
        return bytecode;
    bl_free(bytecode);
    return NULL;
}

static bl_bytecode *cached(PyCodeObject *code, Py_ssize_t extra_index) {
    void *bytecode = NULL;
    (void)PyUnstable_Code_GetExtra((PyObject *)code, extra_index, &bytecode);
    return bytecode;
}

bl_bytecode *bl_decode(PyCodeObject *code, PyObject *globals) {
    static Py_ssize_t extra_index = -1;
    if (extra_index < 0 && (extra_index = PyUnstable_Eval_RequestCodeExtraIndex(bl_free)) < 0)
        return NULL;
    bl_bytecode *bytecode = cached(code, extra_index);
    if (bytecode == NULL) {
        /* Decoding runs Python, which needs room on the stack, and lets another thread get there first. */
        PyThreadState *thread = PyThreadState_Get();
        enum { HEADROOM = 50 };
        *bl_calls_remaining(thread) += HEADROOM;
        bool were_held = bl_signals_hold();
        bl_bytecode *decoded = decode(code, globals);
        *bl_calls_remaining(thread) -= HEADROOM;
        if (decoded != NULL && (cached(code, extra_index) != NULL ||
                                PyUnstable_Code_SetExtra((PyObject *)code, extra_index, decoded) < 0))
            bl_free(decoded);
        bl_clear_own_error();
        if (!were_held)
            bl_signals_allow();
        bytecode = cached(code, extra_index);
    }
    return bytecode != NULL && bytecode->is_supported ? bytecode : NULL;
}

bl_bytecode *bl_decode_function(PyObject *function) {
    PyObject *plain = bl_object_at(".statements:poll");
    if (plain == NULL)
        bl_clear_own_error();
    if (plain == NULL ||
        ((PyFunctionObject *)function)->vectorcall != ((PyFunctionObject *)plain)->vectorcall)
        return NULL;
    return bl_decode((PyCodeObject *)PyFunction_GET_CODE(function), PyFunction_GET_GLOBALS(function));
}

#include "frontend/python/torch/abi/parts.h"

#include "frontend/python/cpython/named_objects.h"

#define PART_NAME(name, text) text,
const char *const bl_part_names[] = {BL_TORCH_PARTS(PART_NAME) ""};
uint32_t bl_parts_off;

PyObject *bl_torch_faults(void) {
    static PyObject *faults;
    if (faults == NULL)
        faults = PyDict_New();
    return faults;
}

bool bl_operator_is_off(const char *name) {
    PyObject *faults = bl_torch_faults();
    if (PyDict_GET_SIZE(faults) == 0)
        return false;
    char key[128];
    (void)snprintf(key, sizeof key, "operator %s", name);
    return PyDict_GetItemString(faults, key) != NULL;
}

int bl_turn_off(bl_torch_part part, PyObject *reason) {
    if (part == BL_PART_ANY_RELEASE)
        return 0;
    bl_parts_off |= 1U << part;
    PyObject *faults = bl_torch_faults(), *name = faults != NULL ? bl_name(bl_part_names[part]) : NULL;
    return name != NULL && PyDict_SetDefault(faults, name, reason) != NULL ? 0 : -1;
}

int bl_parts_initialize(void) {
    PyObject *faults = bl_torch_faults();
    PyObject *find = faults != NULL ? bl_object_at("brushless._self_test:find_faults") : NULL;
    PyObject *found = find != NULL ? PyObject_CallNoArgs(find) : NULL;
    int status = found != NULL ? PyDict_Update(faults, found) : -1;
    Py_XDECREF(found);
    for (int part = 0; status == 0 && part < BL_PART_ANY_RELEASE; part++)
        bl_parts_off |= (uint32_t)(PyDict_GetItemString(faults, bl_part_names[part]) != NULL) << part;
    return status;
}

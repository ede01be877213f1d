#include "frontend/python/cpython/frame_layout.h"

#include "support/memory.h"

#if BL_PYTHON_FROM(14)

/* Kept for good. Their identity tells a slot to hold them as numbers again. */
static BL_ARRAY(PyObject *) offsets;

bool bl_prepare_offsets(const PyCodeObject *code, int unit_count) {
    while (PyBytes_GET_SIZE(code->co_exceptiontable) > 0 && offsets.count < (size_t)unit_count) {
        PyObject *shared = PyLong_FromSize_t(offsets.count);
        PyObject *offset = shared != NULL ? bl_copy_integer(shared) : NULL;
        Py_XDECREF(shared);
        if (offset == NULL || !BL_APPEND(offsets, offset)) {
            Py_XDECREF(offset);
            PyErr_NoMemory();
            return false;
        }
    }
    return true;
}

PyObject *bl_offset_object(int unit) {
    return Py_NewRef(offsets.items[unit]);
}

PyObject *bl_slot_object(bl_frame_slot slot) {
    if ((slot.bits & BL_SLOT_OFFSET) != BL_SLOT_OFFSET)
        return (PyObject *)(slot.bits & ~(uintptr_t)BL_SLOT_UNCOUNTED);
    /* Beyond the table, the frame is one that we only look at. */
    size_t unit = slot.bits >> BL_SLOT_TAG_BITS;
    return unit < offsets.count ? offsets.items[unit] : Py_None;
}

bl_frame_slot bl_slot_holding(PyObject *object) {
    if (object == NULL || _Py_IsImmortal(object))
        return (bl_frame_slot){(uintptr_t)object | BL_SLOT_UNCOUNTED};
    if (PyLong_CheckExact(object) && PyUnstable_Long_IsCompact((PyLongObject *)object)) {
        size_t unit = (size_t)PyUnstable_Long_CompactValue((PyLongObject *)object);
        if (unit < offsets.count && offsets.items[unit] == object) {
            Py_DECREF(object);
            return (bl_frame_slot){unit << BL_SLOT_TAG_BITS | BL_SLOT_OFFSET};
        }
    }
    return (bl_frame_slot){(uintptr_t)object};
}

#else

bool bl_prepare_offsets(const PyCodeObject *code, int unit_count) {
    (void)code, (void)unit_count;
    return true;
}

PyObject *bl_offset_object(int unit) {
    PyObject *offset = PyLong_FromLong(unit);
    PyErr_Clear();
    return offset != NULL ? offset : Py_NewRef(Py_False);
}

#endif

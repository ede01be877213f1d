/* Notices every write that torch makes to a storage. Version counters miss those through `data`, and those of
 * fused optimizers.
 *
 * A storage has a slot for a *materializer*, which copy-on-write uses. Before torch hands out a pointer that
 * can be written, it calls that function and empties the slot. We put a function there that does nothing: as
 * long as it is still there, nothing has been written. The memory is never touched, so it may be mapped from
 * a file. Some reads ask for such a pointer too, and count as writes. */
#ifndef BL_FRONTEND_PYTHON_TORCH_ABI_STORAGE_WATCH_H
#define BL_FRONTEND_PYTHON_TORCH_ABI_STORAGE_WATCH_H

#include "frontend/python/torch/abi/api.h"

/* An *epoch* is a number for one storage between two writes, and is never used again. This gives the present
 * one, or zero if the storage is not watched or has been written. It runs no Python. */
uint64_t bl_storage_epoch(const bl_storage_impl *storage);
/* The same, but it starts a new epoch where there is none. The weight store forgets an epoch when the next
 * starts, or the storage dies. Zero if the storage cannot be watched: other processes share it, the slot is
 * taken, or this release of torch has none. It may run finalizers. */
uint64_t bl_storage_watch(PyObject *tensor);
/* Call it before a kernel writes the storage. False if only torch can write it. */
bool bl_storage_prepare_write(bl_storage_impl *storage);

#endif

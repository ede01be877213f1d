"""Exporting a function and loading its object."""

import brushless
from brushless._bench.exported import LoadedObject


def dynamic(tensor, *axes):
    for axis in axes:
        brushless.mark_dynamic(tensor, axis)
    return tensor


def load(function, args, stem, threads=1, **options):
    brushless.export(function, args, stem, thread_pool=threads > 1, **options)
    return LoadedObject(stem, threads)


def lend_weights(loaded, contents):
    """`contents` is a tensor of bytes."""
    loaded.weights = contents
    loaded.context.weights, loaded.context.weight_bytes = contents.data_ptr() or 1, len(contents)

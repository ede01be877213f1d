/* Eager's tensors, which alias and change, on top of the graph's pure values.
 *
 * A storage holds the node for its current contents, whose positions are the elements of eager's memory. A
 * tensor is eager's sizes, strides and offset into a storage. A write gives the storage a new node, so every
 * view of it sees the change. An element of a complex tensor takes two positions, and only real views of
 * its parts can be read or written. All of it lives in the graph's arena, and fails as the graph's builders
 * do. */
#ifndef BL_FRONTEND_TRACE_TENSOR_H
#define BL_FRONTEND_TRACE_TENSOR_H

#include "ir/graph/graph.h"

typedef struct bl_storage {
    bl_node *contents;
    bl_node *input;                  /* The INPUT node, if the memory belongs to the caller. */
    struct bl_traced_tensor *origin; /* The tensor that it was made for. */
    int write_count;                 /* How far eager moved the version counter. */
} bl_storage;

typedef struct bl_traced_tensor {
    bl_storage *storage;
    bl_dtype dtype;
    bl_shape shape;
    bl_access layout; /* For an input, the offset counts from its first element. */
    /* The last read, which stays good while the storage's contents are `cached_contents`. */
    bl_node *cached_value, *cached_contents;
} bl_traced_tensor;

/* One earlier state of a storage or a tensor. */
typedef struct bl_tensor_change bl_tensor_change;

/* A zeroed struct with a graph is an empty trace. */
typedef struct bl_tensor_trace {
    bl_graph *graph;
    bl_tensor_change *changes; /* Newest first. */
    bool is_backward;          /* It traces a backward pass. */
    bool is_exported;          /* There will be no eager to leave work to. */
    bool may_defer; /* A run may fail on data that eager accepts, so that eager computes the result. */
} bl_tensor_trace;

typedef struct bl_tensor_mark {
    size_t node_count;
    bl_tensor_change *changes;
} bl_tensor_mark;

bl_tensor_mark bl_tensor_trace_mark(const bl_tensor_trace *trace);
/* Returns the graph, and every storage and tensor older than the mark, to their state at the mark. */
void bl_tensor_trace_rewind(bl_tensor_trace *trace, bl_tensor_mark mark);

/* Adds a flat INPUT node that spans the tensor. Strides are not negative. */
bl_traced_tensor *bl_traced_input(bl_tensor_trace *trace, bl_dtype dtype, const bl_shape *shape,
                                  const bl_size *const *strides);
/* A tensor in new memory. `strides` are those of a dense tensor with its axes in any order, or NULL for
 * row-major. */
bl_traced_tensor *bl_traced_new(bl_tensor_trace *trace, bl_node *value, const bl_size *const *strides);
/* A tensor in new memory whose elements are `contents`, such as the result of a host call. */
bl_traced_tensor *bl_traced_over(bl_tensor_trace *trace, bl_node *contents, const bl_shape *shape,
                                 const bl_access *layout);
bl_traced_tensor *bl_traced_view(bl_tensor_trace *trace, bl_traced_tensor *base, const bl_shape *shape,
                                 const bl_access *layout);
/* As the two above, for a dtype that may be complex where the storage's is real. */
bl_traced_tensor *bl_traced_over_as(bl_tensor_trace *trace, bl_dtype dtype, bl_node *contents,
                                    const bl_shape *shape, const bl_access *layout);
bl_traced_tensor *bl_traced_view_as(bl_tensor_trace *trace, bl_traced_tensor *base, bl_dtype dtype,
                                    const bl_shape *shape, const bl_access *layout);
/* The flat shape of a storage for `count` elements of a tensor. */
bl_shape bl_storage_shape(bl_shapes *shapes, bl_dtype dtype, const bl_size *count);
/* Where a complex tensor's real parts lie in its storage, or with a `part` of 1 its imaginary ones. */
bl_access bl_layout_of_part(bl_shapes *shapes, const bl_traced_tensor *tensor, int part);

bl_node *bl_traced_read(bl_tensor_trace *trace, bl_traced_tensor *tensor);
/* `value` has the tensor's dtype and shape. */
bl_status bl_traced_write(bl_tensor_trace *trace, bl_traced_tensor *tensor, bl_node *value);
/* The same, but if the value selects between new elements and the tensor's own, the caller's memory is
 * written only where they are new. */
bl_status bl_traced_write_selected(bl_tensor_trace *trace, bl_traced_tensor *tensor, bl_node *value);
/* Combines value[i] into the storage's element access(i) + displacement[i]. */
bl_status bl_traced_scatter(bl_tensor_trace *trace, bl_traced_tensor *tensor, bl_node *value,
                            bl_node *displacement, const bl_access *access, bl_op combiner);
/* Changes the tensor's own sizes and strides, as `squeeze_` does. */
bl_status bl_traced_restride(bl_tensor_trace *trace, bl_traced_tensor *tensor, const bl_shape *shape,
                             const bl_access *layout);
/* Gives a tensor new, undefined elements in the same storage, as `resize_` does. `strides` are as for
 * bl_traced_new. BL_UNSUPPORTED unless the storage is empty, and not the caller's. */
bl_status bl_traced_grow(bl_tensor_trace *trace, bl_traced_tensor *tensor, const bl_shape *shape,
                         const bl_size *const *strides);

/* False if a size or a stride is NULL, because it could not be built. */
bool bl_traced_is_complete(const bl_shape *shape, const bl_size *const *strides);

/* The questions below add the guards that keep their answers. */

bool bl_traced_size_is(bl_shapes *shapes, const bl_size *size, int64_t value);
bool bl_traced_is_empty(bl_shapes *shapes, const bl_shape *shape);
/* Whether the strides visit one gapless block, each element once. If so, `order` gets the axes, outermost
 * first. */
bool bl_traced_is_dense(bl_shapes *shapes, const bl_shape *shape, const bl_size *const *strides, int *order);
/* From the first element to one past the last. */
const bl_size *bl_traced_span(bl_shapes *shapes, const bl_shape *shape, const bl_size *const *strides);
/* These two answer true when they cannot tell. */
bool bl_traced_overlaps_itself(bl_shapes *shapes, const bl_traced_tensor *tensor);
bool bl_traced_overlap(bl_shapes *shapes, const bl_traced_tensor *first, const bl_traced_tensor *second);
/* Whether each index names the same element in both. */
bool bl_traced_coincide(bl_shapes *shapes, const bl_traced_tensor *first, const bl_traced_tensor *second);

#endif

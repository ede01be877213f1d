/* The loop IR: straight-line code, with the loops that it runs in. It becomes one kernel, or an epilogue. */
#ifndef BL_CODEGEN_LOOPS_BODY_H
#define BL_CODEGEN_LOOPS_BODY_H

#include "codegen/kernel.h"
#include "codegen/loops/algebra.h"

typedef struct bl_buffer bl_buffer;

/* Where the elements of something lie, by axis or by loop. With no buffer, it is just a position. */
typedef struct bl_buffer_view {
    bl_buffer *buffer;
    bl_access access;
} bl_buffer_view;

typedef struct bl_loop_body {
    bl_shape loops;
    unsigned inner;   /* One bit for each loop that is reduced or scanned. */
    bool is_ordered;  /* A scatter: its loops keep their order. */
    bool is_epilogue; /* Its loops keep their order, and the last is never split or joined. */
    int value_count, access_count;
    bl_buffer_view accesses[BL_MAX_ACCESSES];
    bl_value values[BL_MAX_VALUES];
} bl_loop_body;

bl_value bl_value_make(bl_op op, bl_dtype dtype, int first, int second, int third);
/* Adds the value or finds an equal one. `layout` may be NULL. BL_NO_VALUE if the loop body is full. */
int bl_loop_body_add(bl_loop_body *body, bl_value value, const bl_buffer_view *layout);
/* The store to this buffer, or NULL. */
const bl_value *bl_loop_body_store_to(const bl_loop_body *body, const bl_buffer *buffer);
bool bl_loop_body_has(const bl_loop_body *body, bl_op op);
bool bl_loop_body_same_access(const bl_loop_body *body, const bl_access *left, const bl_access *right);
/* The load that touches the most elements, and so should set the order of the loops, or NULL. */
const bl_buffer_view *bl_loop_body_main_load(const bl_loop_body *body);
/* Whether it reduces, and yet reads or writes whole tensors whose layouts cross. That takes a gather, where a
 * loop body with no inner loops would transpose tiles. */
bool bl_loop_body_reduces_across_layouts(const bl_loop_body *body);
/* The loop that gives each vector one whole group of every ROUND_GROUPS. BL_NO_VALUE if there is none, or if
 * nothing is rounded. */
int bl_loop_body_group_loop(bl_algebra *algebra, const bl_loop_body *body);
/* Whether `store` may write the memory of `buffer`: each element is read, if at all, where it is written. */
bool bl_loop_body_may_overwrite(const bl_loop_body *body, const bl_value *store, const bl_buffer *buffer);

/* Loop i becomes the old loop order[i]. One that is BL_NO_VALUE gets an extent of 1. */
void bl_loop_body_permute(bl_algebra *algebra, bl_loop_body *body, const int *order, int rank);
/* Follows `loop` with a new one of `extent`. False if that does not divide it, or there is no room. */
bool bl_loop_body_split(bl_algebra *algebra, bl_loop_body *body, int loop, const bl_size *extent);
/* Drops loops that run once, and joins those that every access steps through as one. */
void bl_loop_body_join_loops(bl_algebra *algebra, bl_loop_body *body);
/* Keeps only what the effects need. */
void bl_loop_body_remove_dead_values(bl_loop_body *body);

/* Sorts 0 to rank - 1 by falling stride. Those with no stride stay where they are. */
void bl_order_by_stride(const bl_size *const *strides, int rank, int *order);

/* Roughly the instructions that it takes for one vector. */
int bl_op_cost(bl_op op, bl_dtype dtype);

#endif

/* What the parts of bl_schedule_graph share.
 *
 * Fusion has two parts. Cheap nodes are never stored: an inliner computes them in line, wherever they are
 * read. Every other node gets a loop body, and merging moves that into the stage it depends on if their loops
 * agree. */
#ifndef BL_CODEGEN_LOOPS_FUSE_H
#define BL_CODEGEN_LOOPS_FUSE_H

#include "codegen/loops/schedule.h"

/* Builds a loop body whose loops are the axes of one shape, split where a reshape needs it. */
typedef struct bl_inliner {
    bl_schedule *schedule;
    bl_loop_body *body;
    int axes[BL_MAX_RANK];             /* The axis of each loop, */
    const bl_size *steps[BL_MAX_RANK]; /* and how far one iteration moves along it. */
    bl_access identity;                /* The position in the shape itself. */
    const bl_shape *shape;
    bool has_scores;   /* It builds a score function, in which a SCORES is the product at hand. */
    bool must_restart; /* A loop was split, so the values so far are void. */
} bl_inliner;

/* `inner_axes` has a bit for each axis that is reduced. */
void bl_inliner_start(bl_inliner *inliner, bl_schedule *schedule, bl_loop_body *body, const bl_shape *shape,
                      unsigned inner_axes);
/* Computes nodes of the inliner's shape. False after a failure. */
bool bl_inline_nodes(bl_inliner *inliner, bl_node *const *nodes, int count, int *values);
/* Restates an access by axis as one by loop. */
bl_access bl_inliner_by_loop(const bl_inliner *inliner, const bl_access *access);
/* Restates `position`, in a value of this shape and these strides, as an access to its memory. False if that
 * is not affine, or if the inliner must restart. */
bool bl_inliner_compose(bl_inliner *inliner, const bl_access *position, const bl_shape *shape,
                        const bl_access *strides, bl_access *result);
/* The order in memory that suits what the loop body reads. */
void bl_inliner_choose_order(const bl_inliner *inliner, int *order);
/* Whether the node is a plain read of memory, or with `may_widen` a read that is then widened. */
bool bl_find_in_memory(bl_schedule *schedule, bl_node *node, bool may_widen, bl_buffer_view *layout);
/* The same for its elements in another shape. */
bool bl_find_reshaped(bl_schedule *schedule, bl_node *node, const bl_shape *shape, bool may_widen,
                      bl_buffer_view *layout);
/* The same again, but it may store what the node is a view of. */
bool bl_place_reshaped(bl_schedule *schedule, bl_node *node, const bl_shape *shape, bool may_widen,
                       bl_buffer_view *layout);

/* These put a node in memory, if it is not there yet. After a failure the layout has no buffer. */
bl_buffer_view bl_place_node(bl_schedule *schedule, bl_node *node);
bl_buffer_view bl_place_densely(bl_schedule *schedule, bl_node *node);
/* Stores anew a node that can be found in memory, with its axes in this order. */
bl_buffer_view bl_copy_in_order(bl_schedule *schedule, bl_node *node, const int *order);
/* The same in row-major order. Rows get a spare line if stores down a column would evict each other. */
bl_buffer_view bl_copy_into_rows(bl_schedule *schedule, bl_node *node);

/* Runs the stage's loop body within an earlier stage, or else appends the stage. */
void bl_merge_or_append(bl_schedule *schedule, bl_stage *stage);

#endif

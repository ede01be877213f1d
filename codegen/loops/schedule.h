/* The schedule: stages that read and write buffers, in order. Each buffer is written by one stage.
 *
 * codegen/pipeline/compile.c runs the passes over it. All report failure through the algebra. */
#ifndef BL_CODEGEN_LOOPS_SCHEDULE_H
#define BL_CODEGEN_LOOPS_SCHEDULE_H

#include <limits.h>

#include "codegen/loops/body.h"
#include "codegen/target.h"
#include "ir/graph/control.h"
#include "runtime/steps.h"

typedef struct bl_stage bl_stage;

enum { BL_FOREVER = INT_MAX }; /* An order after that of every stage. */

struct bl_buffer {
    int id;
    bl_dtype dtype;
    const bl_size *count;
    bl_stage *producer; /* NULL for an input, constant data, or undefined contents. */
    /* What it holds before a producer that writes only a part: a copy of a buffer, a constant, or neither. */
    bl_buffer *base;
    const bl_node *fill;
    bl_buffer *saved_base; /* A copy of the base that is made before the producer, for later readers. */
    const void *data;      /* BL_PLACE_CONSTANT: borrowed, until it has an index in the plan. */
    bool is_in_plan;
    bool is_known;    /* Constant data or a frozen input, which bl_derive_buffer takes. */
    bool is_extended; /* An input that the graph marks so, or a write to one. */
    bool is_base;     /* Of some other buffer. */
    int last_read;    /* The order of a stage. */

    /* Buffers that follow one another in the same memory have one owner, the first, and it has the place. */
    bl_buffer *owner;
    bl_place place;
    int32_t index;
    int64_t displacement; /* In bytes, from the start of the place. */
    int first_use;
    bool is_seen_by_host;
};

/* The operands of a stage that is not just loops. */
enum { BL_LEFT, BL_RIGHT, BL_VALUES, BL_SCALE, BL_MASK, BL_PAST_KEYS, BL_PAST_VALUES, BL_ATTENTION_OPERANDS };
enum { BL_FIRST_GROUP_TABLE = BL_RIGHT + 1 }; /* The scales and zero points of a dequantizing matmul. */
enum { BL_RUN_ENDS = BL_RIGHT + 1 };          /* Of a ragged product. */
enum { BL_TARGET, BL_SOURCE };

/* Loops that a contraction flattens into one, with the strides of its left operand. */
typedef struct bl_loop_group {
    bl_shape loops;
    const bl_size *strides[BL_MAX_SPATIAL_RANK + 1];
} bl_loop_group;

/* A matrix whose rows or columns are not evenly spaced. Strides count elements. */
typedef struct bl_gathering {
    bl_loop_group depth, columns;
} bl_gathering;

typedef enum bl_stage_kind {
    BL_STAGE_LOOPS,
    BL_STAGE_GEMM,
    BL_STAGE_ATTENTION,
    BL_STAGE_DECODING, /* This and the next are in codegen/gemm/attention.h. */
    BL_STAGE_MERGING,
    BL_STAGE_WINOGRAD,
    BL_STAGE_DEPTHWISE,
    BL_STAGE_PLANAR,
    BL_STAGE_QUANTIZED,
    BL_STAGE_SORT,
    BL_STAGE_FOURIER,
    BL_STAGE_HOST,
    BL_STAGE_COPY,    /* The count of its source buffer. */
    BL_STAGE_CONTROL, /* A loop or a branch. */
} bl_stage_kind;

struct bl_stage {
    bl_stage_kind kind;
    int order;           /* From 1. */
    const bl_node *node; /* The contraction, or the node with an effect. */
    bl_loop_body *body;
    /* A matrix has the strides of the batch, then of its rows and columns. The right operand's rows are the
     * depth. A host call's results follow its operands, and an unread one has no buffer. */
    bl_buffer_view *operands;
    int operand_count;
    int read_count; /* HOST and CONTROL: it writes the operands after these. */
    bl_shape batch;
    bl_loop_group rows, depth;
    const bl_size *columns, *keys;
    /* ATTENTION: NULL, or what computes the scores. Its accesses are the operands after the usual ones. */
    bl_loop_body *score_function;
    bl_key_parts parts;
    const bl_size *past_counts[2]; /* The rows of the past keys and values, if the stage copies those. */
    const struct bl_gemm_format *format; /* The depth, and the right operand's strides, count its steps. */
    /* A convolution: whether it finds its pixels through an indirection table or in a band, and its image's
     * strides by axis. */
    bool is_indirect, has_band;
    bl_access image;
    int filter_order[BL_BAND_AXES];  /* The axes of one filter, in the order of the depth. */
    bool has_taps_first;             /* That is [window, channels] rather than [channels, window]. */
    const bl_tap_places *tap_places; /* NULL, or the packer needs them. */
    const bl_gathering *gathering;   /* The same. */
    const bl_size *channel_stride;   /* Of filters with either. */
    bool has_panels;                 /* An earlier stage has packed the right operand. */
    bool rereads_right;              /* It is in a loop, and that operand is the same on every trip. */
    /* It computes the transposed product, so its left operand is the node's right. A Fourier transform stores
     * its rows as columns. */
    bool is_swapped;
    const bl_size *copied_count;            /* COPY */
    bl_stage *undone;                       /* In the undo list. */
    struct bl_schedule *bodies[2];          /* CONTROL */
    const struct bl_control_stage *control; /* CONTROL */
    size_t first_step, step_count;          /* Once it is in the plan. */
};

/* What the scheduler knows of a node. */
typedef struct bl_node_state {
    int uses;       /* Counted through views. */
    int score_uses; /* Those of them that are in the score function of an attention. */
    int last_user;
    int expiry; /* The id of the first update that may overwrite memory that it reads. */
    bool is_result, is_repeated, wants_dense, is_visited;
    bool outlives_loop;                  /* A LOOP comes before its last user. */
    int value_count, access_count, cost; /* Of computing it in line. */
    bl_buffer *in_place;  /* Of an input or a write to one: its buffer, even if the layout moves to a copy. */
    bl_node *next_result; /* Links a HOST, LOOP or BRANCH to its results. */
    bl_buffer_view layout, dense; /* Once it is in memory: anyhow, and in row-major order. */
} bl_node_state;

/* A loop or a branch, while its bodies are scheduled. */
typedef struct bl_enclosure {
    struct bl_schedule *schedule;
    const bl_node *node;
    BL_ARRAY(bl_buffer_view) operands; /* Dense. A body can add to those of the node. */
} bl_enclosure;

/* A body uses such an operand's own buffer, so that it can have it packed ahead of runs. */
static inline bool bl_is_read_directly(const bl_node *node, int index, const bl_buffer_view *operand) {
    int first = node->op == BL_OP_BRANCH ? 1 : node->control->carried_count + node->control->sliced_count;
    return index >= first && operand->buffer->is_known;
}

typedef struct bl_schedule {
    bl_algebra algebra;
    const bl_target *target;
    bool stays_here; /* The code may use what this machine has beyond the target. */
    bl_caches caches;
    int thread_count; /* That runs are expected to have. A plan is right for any number. */
    bool has_outside_slots, is_interruptible;
    bool is_fenced; /* Every result and temporary is computed in a slot of its own. */
    bl_graph *graph;
    bl_weight_table *weights;
    BL_ARRAY(struct bl_derived_buffer *) derived_buffers;
    void (*schedule_contraction)(struct bl_schedule *schedule, bl_node *node);
    void (*schedule_control)(struct bl_schedule *schedule, bl_node *node);
    bl_enclosure *enclosure; /* If the graph is a body. Its inputs, outputs and slots are then the stage's. */
    BL_ARRAY(struct bl_schedule *) bodies;
    bl_arena arena;
    bl_node_state *nodes;
    BL_ARRAY(bl_buffer *) buffers;
    BL_ARRAY(bl_stage *) stages;
    BL_ARRAY(bl_stage *) undo;
    bl_buffer_view *results; /* Dense: the outputs, then the values of the write-backs. */
    BL_ARRAY(const bl_size *)
    tensor_bytes;            /* Of each tensor of a symbolic size that the program allocates. */
    int last_effect;         /* The order of the last stage that can fail. */
    int first_lasting_write; /* The order of the first that writes an input with no undo log, or 0. */
    int slot_count;
} bl_schedule;

/* Makes the stages, fusing as it goes. `schedule_contraction` adds that of a matmul, convolution or
 * attention. */
void bl_schedule_graph(bl_schedule *schedule,
                       void (*schedule_contraction)(bl_schedule *schedule, bl_node *node));

void bl_schedule_print(const bl_schedule *schedule, FILE *stream);
void bl_schedule_free(bl_schedule *schedule);

/* These return NULL when memory ran out. A new stage is in no list. */
void *bl_schedule_allocate(bl_schedule *schedule, size_t bytes);
bl_buffer *bl_schedule_new_buffer(bl_schedule *schedule, bl_dtype dtype, const bl_size *count);
/* A known buffer of `count` elements that `packer` makes from another, ahead of any run. The parameters are
 * compared as bytes, so they have no padding. Equal requests share one copy, even between plans. */
bl_buffer *bl_derive_buffer(bl_schedule *schedule, const bl_buffer *source, bl_dtype dtype, int64_t count,
                            bl_weight_packer packer, const void *parameters, size_t parameter_bytes);
/* A derived copy of a view of a known buffer, with its axes in this order, or in their own if it is NULL. It
 * has no buffer if a size is symbolic, or if the copy would be larger than the source. */
bl_buffer_view bl_derive_in_order(bl_schedule *schedule, const bl_buffer_view *source, const bl_shape *shape,
                                  const int *order);
bl_stage *bl_schedule_new_stage(bl_schedule *schedule, bl_stage_kind kind, int operand_count);
/* enclosure.c. Whether the schedule is the body of a long loop, and the buffer an operand that does not
 * change. */
bool bl_is_same_on_many_trips(const bl_schedule *schedule, const bl_buffer *buffer);
/* A view of such a buffer, as the enclosing schedule knows it. */
bl_buffer_view bl_view_from_outside(bl_schedule *schedule, const bl_buffer_view *view);
/* Makes a buffer of the enclosing schedule an operand of the body. */
bl_buffer *bl_import_buffer(bl_schedule *schedule, bl_buffer *outside);

/* In bytes, from the start of its place. */
const bl_size *bl_buffer_end(bl_algebra *algebra, const bl_buffer *buffer);
/* Puts the stage last. */
void bl_schedule_append(bl_schedule *schedule, bl_stage *stage);
/* The same for the stage of a contraction, a sort or a transform, whose first epilogue only stores the node.
 * `written` has the strides of the loops, and `by_axis` those of the node. */
void bl_append_with_epilogue(bl_schedule *schedule, bl_stage *stage, const bl_node *node,
                             const bl_shape *loops, const bl_access *written, const bl_access *by_axis);
/* Puts it last too, but it becomes no buffer's producer or reader. */
void bl_schedule_append_quietly(bl_schedule *schedule, bl_stage *stage);
/* Its operands, then the accesses of its loop body. Some have no buffer. */
int bl_stage_buffer_count(const bl_stage *stage);
bl_buffer *bl_stage_buffer(const bl_stage *stage, int index);
/* Makes the stage the producer of what it writes, and a reader of what it reads. */
void bl_stage_note_buffers(bl_stage *stage);
/* With a displacement that is not BL_NO_VALUE, these gather and scatter. */
int bl_loop_body_load(bl_loop_body *body, const bl_buffer_view *layout, int displacement);
void bl_loop_body_store(bl_loop_body *body, const bl_buffer_view *layout, int value, int displacement);
/* The strides of a value of this shape whose axes lie in this order, or in their own if it is NULL. */
bl_access bl_access_in_order(bl_algebra *algebra, const bl_shape *shape, const int *order);

#endif

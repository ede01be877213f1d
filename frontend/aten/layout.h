/* The strides that eager gives to new tensors. Each function adds the guards that keep its answer. */
#ifndef BL_FRONTEND_ATEN_LAYOUT_H
#define BL_FRONTEND_ATEN_LAYOUT_H

#include "frontend/aten/rule.h"

/* Dense, with the axes in this order, outermost first. */
bl_access bl_layout_ordered(bl_lowering *call, const bl_shape *shape, const int *order);
bl_access bl_layout_contiguous(bl_lowering *call, const bl_shape *shape);
/* Channels-last if asked for, and otherwise contiguous. */
bl_access bl_layout_image(bl_lowering *call, const bl_shape *shape, bool channels_last);
/* As empty_like: the tensor's own strides if it is dense, and otherwise dense ones in the same order. */
bl_access bl_layout_preserved(bl_lowering *call, const bl_traced_tensor *tensor);
/* As the argument `memory_format` asks. None preserves the strides. */
bl_access bl_layout_formatted(bl_lowering *call, const bl_traced_tensor *tensor);
/* As TensorIterator, for a result of this shape. Only the operands' sizes and strides are read. */
bl_access bl_layout_iterated(bl_lowering *call, const bl_shape *shape, const bl_traced_tensor *operands,
                             int count);

/* Whether the argument `memory_format` does. */
bool bl_asks_for_channels_last(const bl_lowering *call);
bool bl_is_contiguous(bl_lowering *call, const bl_traced_tensor *tensor);
bool bl_is_channels_last(bl_lowering *call, const bl_traced_tensor *tensor);
/* As suggest_memory_format, which looks at the order of the strides and allows gaps. */
bool bl_suggests_channels_last(bl_lowering *call, const bl_traced_tensor *tensor);

#endif

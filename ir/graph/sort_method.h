/* The ways to sort, which differ in the order that they leave equal keys in. runtime/sorting.c has each. */
#ifndef BL_IR_GRAPH_SORT_METHOD_H
#define BL_IR_GRAPH_SORT_METHOD_H

typedef enum bl_sort_method {
    BL_SORT_STABLE,
    BL_SORT_UNSTABLE, /* As torch.sort. */
    BL_SORT_NTH,      /* As torch.kthvalue. The last position that it gives is in its place. */
    BL_SORT_LEAST, /* As torch.topk. This, the one before and the next may give fewer positions than there are
                      keys. */
    BL_SORT_LEAST_UNSORTED, /* As torch.topk with sorted=False. */
} bl_sort_method;

#endif

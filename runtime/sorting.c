/* Eager sorts and selects with the C++ library of GCC, whose order among equal keys follows from each step
 * that it takes. So these are the same algorithms, with the same choices: Musser's introsort and introselect
 * over Hoare's partition, and heaps that sift as in Floyd's heapsort. Only what leaves the order alone is
 * free. */
#include "runtime/sorting.h"

#include <stdbool.h>
#include <stddef.h>

enum {
    LONGEST_INSERTION_SORT = 16,
    LONGEST_INSERTION_SELECT = 3,
    LEAST_HEAP_RATIO = 64, /* torch.topk takes a heap if it has this many keys for each that it wants. */
    PARTITION_BLOCK = 64,
    FIRST_MERGED_RUN = 8,
};

typedef bl_sort_item item;

typedef struct key_row {
    const void *keys;
    int64_t key_bytes;
} key_row;

static int64_t key_at(key_row row, int64_t position) {
    int32_t narrow;
    int64_t wide;
    /* An input may be misaligned. */
    if (row.key_bytes == sizeof narrow) {
        __builtin_memcpy(&narrow, (const char *)row.keys + position * sizeof narrow, sizeof narrow);
        return narrow;
    }
    __builtin_memcpy(&wide, (const char *)row.keys + position * sizeof wide, sizeof wide);
    return wide;
}

static void swap(item *left, item *right) {
    item kept = *left;
    *left = *right;
    *right = kept;
}

static void insertion_sort(item *items, int64_t count) {
    for (int64_t next = 1; next < count; next++) {
        item moved = items[next];
        int64_t hole = next;
        for (; hole > 0 && moved.key < items[hole - 1].key; hole--)
            items[hole] = items[hole - 1];
        items[hole] = moved;
    }
}

/* The greatest key is on top. The hole at `top` sinks to a leaf, and `moved` rises from there. */
static void sift(item *heap, int64_t count, int64_t top, item moved) {
    int64_t hole = top;
    for (int64_t child; (child = 2 * hole + 1) < count; hole = child) {
        if (child + 1 < count)
            child += heap[child + 1].key >= heap[child].key;
        heap[hole] = heap[child];
    }
    for (; hole > top && heap[(hole - 1) / 2].key < moved.key; hole = (hole - 1) / 2)
        heap[hole] = heap[(hole - 1) / 2];
    heap[hole] = moved;
}

static void make_heap(item *heap, int64_t count) {
    for (int64_t parent = count / 2 - 1; parent >= 0; parent--)
        sift(heap, count, parent, heap[parent]);
}

/* Exchanges the top of the heap with an item outside it. */
static void exchange_top(item *heap, int64_t count, item *outside) {
    item moved = *outside;
    *outside = heap[0];
    sift(heap, count, 0, moved);
}

static void sort_heap(item *heap, int64_t count) {
    while (--count > 0)
        exchange_top(heap, count, &heap[count]);
}

static item *median_of(item *first, item *second, item *third) {
    if (first->key < second->key)
        return second->key < third->key ? second : first->key < third->key ? third : first;
    return first->key < third->key ? first : second->key < third->key ? third : second;
}

/* The same swaps as Hoare's scans make, found a block at a time with no branch on a key (Edelkamp and Weiss,
 * "BlockQuicksort", 2016). It moves `*low` and `*high` to where those scans can take over. */
static void partition_blocks(item **low, item **high, int64_t pivot) {
    uint8_t lows[PARTITION_BLOCK], highs[PARTITION_BLOCK];
    int low_count = 0, high_count = 0, low_next = 0, high_next = 0;
    item *left = *low, *right = *high;
    while (right - left >= 2L * PARTITION_BLOCK) {
        if (low_next == low_count) {
            low_next = low_count = 0;
#pragma GCC unroll 4
            for (int offset = 0; offset < PARTITION_BLOCK; offset++) {
                lows[low_count] = (uint8_t)offset;
                low_count += left[offset].key >= pivot;
            }
        }
        if (high_next == high_count) {
            high_next = high_count = 0;
#pragma GCC unroll 4
            for (int offset = 0; offset < PARTITION_BLOCK; offset++) {
                highs[high_count] = (uint8_t)offset;
                high_count += right[-1 - offset].key <= pivot;
            }
        }
        while (low_next < low_count && high_next < high_count)
            swap(left + lows[low_next++], right - 1 - highs[high_next++]);
        left += low_next == low_count ? PARTITION_BLOCK : 0;
        right -= high_next == high_count ? PARTITION_BLOCK : 0;
    }
    *low = left + (low_next < low_count ? lows[low_next] : 0);
    *high = right - (high_next < high_count ? highs[high_next] : 0);
}

/* Returns the length of the first part, whose keys are at most those of the second. */
static int64_t partition(item *items, int64_t count) {
    swap(items, median_of(items + 1, items + count / 2, items + count - 1));
    int64_t pivot = items[0].key;
    item *low = items + 1, *high = items + count;
    for (;;) {
        while (low->key < pivot)
            low++;
        high--;
        while (pivot < high->key)
            high--;
        if (low >= high)
            return low - items;
        bool is_tied = low->key == high->key;
        swap(low++, high);
        /* The scans are quicker while their branches are easy to predict: on ordered keys, or masked logits.
         */
        if (!is_tied && high - low >= 2L * PARTITION_BLOCK)
            partition_blocks(&low, &high, pivot);
    }
}

/* After this many partitions a heap takes over, which bounds the time. */
static int depth_limit(int64_t count) {
    return 2 * (63 - __builtin_clzll((uint64_t)count | 1));
}

static void introsort(item *items, int64_t count, int depth) {
    for (; count > LONGEST_INSERTION_SORT; depth--) {
        if (depth == 0) {
            make_heap(items, count);
            sort_heap(items, count);
            return;
        }
        int64_t cut = partition(items, count);
        introsort(items + cut, count - cut, depth - 1);
        count = cut;
    }
    insertion_sort(items, count);
}

/* Puts at `place` the item that belongs there, with no greater one before it. */
static void introselect(item *items, int64_t count, int64_t place) {
    for (int depth = depth_limit(count); count > LONGEST_INSERTION_SELECT; depth--) {
        if (depth == 0) {
            make_heap(items, place + 1);
            for (int64_t next = place + 1; next < count; next++)
                if (items[next].key < items[0].key)
                    exchange_top(items, place + 1, &items[next]);
            swap(items, items + place);
            return;
        }
        int64_t cut = partition(items, count), skipped = cut <= place ? cut : 0;
        count = cut <= place ? count - cut : cut;
        items += skipped;
        place -= skipped;
    }
    insertion_sort(items, count);
}

/* The heap holds the first keys. The others are read where they lie. */
static void select_by_heap(item *heap, int64_t wanted, key_row row, int64_t count) {
    make_heap(heap, wanted);
    int64_t greatest = heap[0].key;
    for (int64_t position = wanted; position < count; position++) {
        int64_t key = key_at(row, position);
        if (__builtin_expect(key < greatest, false)) {
            sift(heap, wanted, 0, (item){key, position});
            greatest = heap[0].key;
        }
    }
    sort_heap(heap, wanted);
}

static void merge(const item *left, const item *right, const item *end, item *target) {
    const item *middle = right;
    /* Ordered or tied keys come in long stretches, whose branches are easy to predict. */
    while (left < middle && right < end && left->key <= right->key)
        *target++ = *left++;
    while (left < middle && right < end && right->key < left->key)
        *target++ = *right++;
    while (left < middle && right < end) {
        bool takes_right = right->key < left->key;
        *target++ = *(takes_right ? right : left);
        right += takes_right;
        left += !takes_right;
    }
    while (left < middle)
        *target++ = *left++;
    while (right < end)
        *target++ = *right++;
}

static int64_t at_most(int64_t value, int64_t limit) {
    return value < limit ? value : limit;
}

/* Returns whichever of the two holds the result. */
static item *merge_sort(item *items, item *spare, int64_t count) {
    for (int64_t first = 0; first < count; first += FIRST_MERGED_RUN)
        insertion_sort(items + first, at_most(count - first, FIRST_MERGED_RUN));
    for (int64_t run = FIRST_MERGED_RUN; run < count; run *= 2) {
        for (int64_t first = 0; first < count; first += 2 * run)
            merge(items + first, items + at_most(first + run, count), items + at_most(first + 2 * run, count),
                  spare + first);
        item *merged = spare;
        spare = items;
        items = merged;
    }
    return items;
}

static void order_pair(item *lesser, item *greater) {
    if (greater->key < lesser->key)
        swap(lesser, greater);
}

/* Hoare's Find, with Sedgewick's median of three, whose outer two stop the scans. torch.kthvalue has its own.
 */
static void quickselect(item *items, int64_t count, int64_t nth) {
    item *first = items, *last = items + count - 1, *wanted = items + nth;
    while (last - first > 1) {
        swap(first + (last - first) / 2, first + 1);
        order_pair(first + 1, last);
        order_pair(first, last);
        order_pair(first + 1, first);
        item *up = first + 1, *down = last;
        for (;;) {
            while ((++up)->key < first->key) {
            }
            while ((--down)->key > first->key) {
            }
            if (down < up)
                break;
            swap(up, down);
        }
        swap(first, down);
        if (down <= wanted)
            first = up;
        if (down >= wanted)
            last = down - 1;
    }
    if (last - first == 1)
        order_pair(first, last);
}

void bl_sort_row(const void *keys, int64_t key_bytes, int64_t count, int64_t wanted, int64_t method,
                 bl_sort_item *room, int64_t *positions) {
    key_row row = {keys, key_bytes};
    bool uses_heap = method >= BL_SORT_LEAST && wanted <= count / LEAST_HEAP_RATIO;
    for (int64_t position = 0; position < (uses_heap ? wanted : count); position++)
        room[position] = (item){key_at(row, position), position};
    if (uses_heap) {
        select_by_heap(room, wanted, row, count);
    } else if (method == BL_SORT_STABLE) {
        room = merge_sort(room, room + count, count);
    } else if (method == BL_SORT_UNSTABLE) {
        introsort(room, count, depth_limit(count));
    } else if (method == BL_SORT_NTH) {
        quickselect(room, count, wanted - 1);
    } else {
        introselect(room, count, wanted - 1);
        if (method == BL_SORT_LEAST)
            introsort(room, wanted - 1, depth_limit(wanted - 1));
    }
    for (int64_t index = 0; index < wanted; index++)
        positions[index] = room[index].position;
}

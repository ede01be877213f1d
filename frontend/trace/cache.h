/* The segments of one compiled function by position, and the policy on when to trace another.
 * The frontend serializes all calls. */
#ifndef BL_FRONTEND_TRACE_CACHE_H
#define BL_FRONTEND_TRACE_CACHE_H

#include "frontend/trace/history.h"
#include "frontend/trace/segment.h"

enum {
    BL_FREE_TRACES = 16,
    /* Those that a position earns are kept too. A server's kinds of request would otherwise evict one
       another. */
    BL_MAX_SEGMENTS_AT_POSITION = 64,
    BL_MAX_POSITIONS = 512,
    /* A position that has used up its traces earns another after this many hits. */
    BL_HITS_FOR_ANOTHER_TRACE = 200,
    /* A failed assumption costs far more than a branch. After this many, with fewer hits than the next
     * between any two, a position makes no more. */
    BL_MAX_FAILED_ASSUMPTIONS = 4,
    BL_HITS_TO_FORGIVE_FAILURE = 50,
};

typedef struct bl_position {
    struct bl_position *next;                          /* With the same hash. */
    bl_segment *segments[BL_MAX_SEGMENTS_AT_POSITION]; /* Last hit first. */
    int segment_count;
    int traces_left;        /* Segments that were evicted or never finished count too. */
    int refunds;            /* One trace for each segment that has returned, until the position is full. */
    int hits;               /* Since the last trace. */
    int failed_assumptions; /* In close succession. */
    bool was_disturbed;     /* The last trace was cut short by another thread or a signal. */
    /* In deterministic mode the segments stay oldest first, since two may fit one call and round differently.
     */
    bool keeps_order;
    uint64_t idle_misses; /* For which no trace was made, since no tensor work was expected. */
    uint64_t version;     /* Changes with `segments`. */
    uint64_t claim;       /* The frontend's mark of the thread that is recording here, or 0. */
    bl_history history;
    size_t word_count;
    uint64_t words[];
} bl_position;

/* A zeroed struct is empty. */
typedef struct bl_cache {
    bl_map varied_functions; /* By the frontend's number: those in which a position has had idle misses. */
    bl_map positions;
} bl_cache;

/* The position named by these words, made if it is new. It lives as long as the cache.
 * NULL when the cache is full or memory ran out. */
bl_position *bl_cache_position(bl_cache *cache, const uint64_t *words, size_t word_count);
/* Forgets every segment and all history. Positions stay valid, so calls may be under way. */
void bl_cache_reset(bl_cache *cache);
void bl_cache_free(bl_cache *cache);

/* A segment that is needed again after others serves a kind of call, not a value that never comes back. So
 * its trace is refunded. */
void bl_position_note_return(bl_position *position, bl_segment *segment);

static inline void bl_position_note_hit(bl_position *position, bl_segment *segment) {
    position->hits += position->hits < BL_HITS_FOR_ANOTHER_TRACE;
    if (position->segments[0] != segment)
        bl_position_note_return(position, segment);
}

/* With the last that is allowed, every segment here becomes stale. */
void bl_position_note_failed_assumption(bl_position *position);

/* Asked after a miss. False means that the code should run uncompiled. */
bool bl_position_begin_trace(bl_position *position);
/* Takes a reference over. Evicts stale segments, and the one hit longest ago if there is no room. */
void bl_position_add(bl_position *position, bl_segment *segment);

#endif

#include "frontend/python/torch/run/masks.h"

#include <math.h>
#include <pthread.h>

#include "frontend/python/cpython/signals.h"
#include "support/processor.h"

enum { STATE_WORDS = 624, MIDDLE_WORD = 397, FRACTION_BITS = 53 };
enum { LANES = 32 }; /* Each loop below has a fixed count of whole vectors, so that compilers vectorize it. */
enum { BLOCK_ELEMENTS = (STATE_WORDS / 2 + LANES - 1) / LANES * LANES };

/* torch's CPUGeneratorImpl. */
typedef struct generator {
    void *methods, *reference_counts;
    pthread_mutex_t lock;
    uint64_t device, keys;
    void *python_object;
    uint64_t seed;
    int32_t left; /* One more than the words that are still to be read. */
    bool is_seeded;
    uint32_t next, state[STATE_WORDS];
} generator;

/* A generator's state, with room for loops to run past its end. */
typedef struct twister {
    uint32_t words[STATE_WORDS + 2 * BLOCK_ELEMENTS];
    int next; /* STATE_WORDS once all have been read. */
} twister;

#define INLINED static inline __attribute__((always_inline))

INLINED uint32_t twisted(uint32_t own, uint32_t following, uint32_t middle) {
    uint32_t joined = (own & 0x80000000U) | (following & 0x7fffffffU);
    return middle ^ (joined >> 1) ^ (-(following & 1) & 0x9908b0dfU);
}

INLINED uint32_t tempered(uint32_t value) {
    value ^= value >> 11;
    value ^= (value << 7) & 0x9d2c5680U;
    value ^= (value << 15) & 0xefc60000U;
    return value ^ (value >> 18);
}

INLINED void twist_run(uint32_t *words, int first, int end, int middle) {
    for (ptrdiff_t index = first; index < end; index++)
        words[index] = twisted(words[index], words[index + 1], words[index + middle]);
}

/* The first new words are repeated after the end, so that no index wraps round inside a vector. */
INLINED void twist(twister *source) {
    enum { REPEATED = LANES / 2, EARLY = (STATE_WORDS - MIDDLE_WORD) / REPEATED * REPEATED };
    twist_run(source->words, 0, EARLY, MIDDLE_WORD);
    memcpy(source->words + STATE_WORDS, source->words, REPEATED * sizeof *source->words);
    twist_run(source->words, EARLY, EARLY + REPEATED, MIDDLE_WORD);
    twist_run(source->words, EARLY + REPEATED, STATE_WORDS, MIDDLE_WORD - STATE_WORDS);
    source->next = 0;
}

INLINED int32_t high_bits(uint32_t word) {
    return (int32_t)(tempered(word) & ((1U << (FRACTION_BITS - 32)) - 1));
}

/* An element takes two words, the high one first. Their low 53 bits are a fraction. */
INLINED bool is_below(uint32_t high, uint32_t low, uint64_t limit) {
    return ((uint64_t)high_bits(high) << 32 | tempered(low)) < limit;
}

/* The same for a block, from the high words alone. False if one ties, as one in two million does. */
INLINED bool compare_high_words(const uint32_t *restrict pairs, uint64_t limit, uint8_t *restrict results) {
    int32_t high_limit = (int32_t)(limit >> 32), ties = 0;
    for (ptrdiff_t index = 0; index < BLOCK_ELEMENTS; index++) {
        int32_t high = high_bits(pairs[2 * index]);
        results[index] = high < high_limit;
        ties |= high == high_limit ? -1 : 0;
    }
    return ties == 0;
}

INLINED void draw_inlined(twister *source, uint8_t *mask, int64_t count, uint64_t limit) {
    for (const uint8_t *end = mask + count; mask < end;) {
        if (source->next == STATE_WORDS - 1) {
            uint32_t high = source->words[source->next];
            twist(source);
            *mask++ = is_below(high, source->words[source->next++], limit);
        } else if (source->next == STATE_WORDS) {
            twist(source);
        }
        const uint32_t *pairs = source->words + source->next;
        ptrdiff_t taken = Py_MIN((STATE_WORDS - source->next) / 2, end - mask);
        if (end - mask < BLOCK_ELEMENTS || !compare_high_words(pairs, limit, mask)) {
            for (ptrdiff_t index = 0; index < taken; index++)
                mask[index] = is_below(pairs[2 * index], pairs[2 * index + 1], limit);
        }
        source->next += 2 * (int)taken;
        mask += taken;
    }
}

INLINED void skip_inlined(twister *source, int64_t words) {
    for (words += source->next; words > STATE_WORDS; words -= STATE_WORDS)
        twist(source);
    source->next = (int)words;
}

/* With no mask, it only passes over the elements. */
BL_FOR_WIDE_VECTORS static void draw(twister *source, uint8_t *mask, int64_t count, double chance) {
    if (mask != NULL)
        draw_inlined(source, mask, count, (uint64_t)ceil(ldexp(chance, FRACTION_BITS)));
    else
        skip_inlined(source, 2 * count);
}

/* False for a state that only `set_state` can make. */
static bool load(twister *source, const generator *owner) {
    *source = (twister){.next = STATE_WORDS + 1 - owner->left};
    memcpy(source->words, owner->state, sizeof owner->state);
    return owner->left == 1 || (owner->left > 1 && source->next == (int64_t)owner->next);
}

static void store(generator *owner, const twister *source) {
    memcpy(owner->state, source->words, sizeof owner->state);
    owner->next = (uint32_t)source->next;
    owner->left = STATE_WORDS + 1 - source->next;
}

static bool agrees_with_sample(const generator *before, const generator *after, PyObject *mask, double chance,
                               uint64_t seed) {
    twister source;
    if (before->seed != seed || !load(&source, before))
        return false;
    int64_t count = bl_body(bl_impl(mask))->element_count;
    uint8_t *ours = bl_allocate((size_t)count);
    if (ours == NULL)
        return false;
    draw(&source, ours, count, chance);
    generator copy;
    store(&copy, &source);
    bool agrees = memcmp(ours, bl_impl_data(bl_impl(mask), 1), (size_t)count) == 0 &&
                  copy.left == after->left && copy.next == after->next &&
                  memcmp(copy.state, after->state, sizeof copy.state) == 0;
    bl_free(ours);
    return agrees;
}

/* The default generator, if a sample shows that torch draws as we do. */
static generator *find_generator(void) {
    PyObject *sample = PyObject_CallNoArgs(bl_torch.sample_mask), *mask, *owners;
    unsigned long long shared, before, after, seed;
    double chance;
    bool agrees =
        sample != NULL &&
        PyArg_ParseTuple(sample, "KKKOdKO", &shared, &before, &after, &mask, &chance, &seed, &owners) &&
        agrees_with_sample((generator *)(uintptr_t)before, (generator *)(uintptr_t)after, mask, chance, seed);
    Py_XDECREF(sample);
    bl_clear_own_error();
    return agrees ? (generator *)(uintptr_t)shared : NULL;
}

static generator *default_generator(void) {
    static generator *shared;
    static bool has_looked;
    if (!has_looked) {
        has_looked = true;
        shared = find_generator();
    }
    return shared;
}

bool bl_draw_mask(uint8_t *mask, int64_t count, double chance) {
    generator *shared = default_generator();
    if (shared == NULL || count == 0 || !(chance >= 0 && chance <= 1) ||
        pthread_mutex_trylock(&shared->lock) != 0)
        return false;
    twister source;
    bool is_valid = load(&source, shared);
    if (is_valid) {
        draw(&source, mask, count, chance);
        store(shared, &source);
    }
    (void)pthread_mutex_unlock(&shared->lock);
    return is_valid;
}

#include "frontend/python/torch/run/masks.h"

#include <math.h>
#include <pthread.h>

#include "frontend/python/cpython/signals.h"

enum { STATE_WORDS = 624, MIDDLE_WORD = 397, LANES = 4, FRACTION_BITS = 53 };
enum { SPARE_PAIRS = 8 }; /* They round a block up to whole vectors of bytes. */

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

typedef uint32_t words __attribute__((vector_size(LANES * sizeof(uint32_t)), aligned(4), may_alias));

static words twisted(words own, words following, words middle) {
    words joined = (own & 0x80000000U) | (following & 0x7fffffffU);
    return middle ^ (joined >> 1) ^ (-(following & 1) & 0x9908b0dfU);
}

static words tempered(words value) {
    value ^= value >> 11;
    value ^= (value << 7) & 0x9d2c5680U;
    value ^= (value << 15) & 0xefc60000U;
    return value ^ (value >> 18);
}

/* The new state follows the old in `sequence`, so that no index wraps round. */
static void twist(uint32_t *state) {
    uint32_t sequence[2 * STATE_WORDS];
    memcpy(sequence, state, STATE_WORDS * sizeof *state);
    for (uint32_t *word = sequence; word < sequence + STATE_WORDS; word += LANES)
        *(words *)(word + STATE_WORDS) =
            twisted(*(words *)word, *(words *)(word + 1), *(words *)(word + MIDDLE_WORD));
    memcpy(state, sequence + STATE_WORDS, STATE_WORDS * sizeof *state);
}

/* An element takes two words, the high one first. Their low 53 bits are a fraction, which is compared. The
 * count is fixed, so that the loop becomes vector code. */
static void compare(const uint32_t *restrict pairs, uint64_t limit, uint8_t *restrict results) {
    int32_t high_limit = (int32_t)(limit >> 32);
    for (ptrdiff_t index = 0; index < STATE_WORDS / 2 + SPARE_PAIRS; index++) {
        int32_t high = (int32_t)(pairs[2 * index] & ((1U << (FRACTION_BITS - 32)) - 1));
        results[index] = high < high_limit + (pairs[2 * index + 1] < (uint32_t)limit);
    }
}

static void draw(generator *source, uint8_t *mask, int64_t count, double chance) {
    uint64_t limit = (uint64_t)ceil(ldexp(chance, FRACTION_BITS));
    uint32_t block[2 * (STATE_WORDS + SPARE_PAIRS) + 1] = {
        0}; /* The first is a word that the last block left over. */
    uint8_t results[STATE_WORDS / 2 + SPARE_PAIRS];
    int spare = 0;
    while (count > 0) {
        if (source->left == 1) {
            twist(source->state);
            source->left = STATE_WORDS + 1;
            source->next = 0;
        }
        for (int index = 0; index < STATE_WORDS; index += LANES)
            *(words *)(block + 1 + index) = tempered(*(words *)(source->state + index));
        int taken = (int)Py_MIN(source->left - 1, 2 * count - spare), pairs = (taken + spare) / 2;
        compare(block + 1 + source->next - spare, limit, results);
        memcpy(mask, results, (size_t)pairs);
        source->next += (uint32_t)taken;
        source->left -= taken;
        spare = (taken + spare) % 2;
        block[0] = block[STATE_WORDS];
        mask += pairs;
        count -= pairs;
    }
}

static bool agrees_with_sample(const generator *before, const generator *after, PyObject *mask, double chance,
                               uint64_t seed) {
    if (before->seed != seed || before->left < 1 || before->left + (int64_t)before->next != STATE_WORDS + 1)
        return false;
    generator copy = *before;
    int64_t count = bl_body(bl_impl(mask))->element_count;
    uint8_t *ours = bl_allocate((size_t)count);
    if (ours == NULL)
        return false;
    draw(&copy, ours, count, chance);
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

bool bl_draw_mask(uint8_t *mask, int64_t count, double chance) {
    static generator *shared;
    static bool has_looked;
    if (!has_looked) {
        has_looked = true;
        shared = find_generator();
    }
    if (shared == NULL || !(chance >= 0 && chance <= 1) || pthread_mutex_trylock(&shared->lock) != 0)
        return false;
    /* `set_state` accepts other values. */
    bool is_valid =
        shared->left == 1 || (shared->left > 1 && shared->left + (int64_t)shared->next == STATE_WORDS + 1);
    if (is_valid)
        draw(shared, mask, count, chance);
    (void)pthread_mutex_unlock(&shared->lock);
    return is_valid;
}

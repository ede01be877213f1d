#include "frontend/python/torch/run/masks.h"

#include <pthread.h>

#include "frontend/python/cpython/signals.h"
#include "support/processor.h"
#include "support/twister.h"

enum { LANES = 32 }; /* Each loop below has a fixed count of whole vectors, so that compilers vectorize it. */
enum { BLOCK_ELEMENTS = (BL_TWISTER_WORDS / 2 + LANES - 1) / LANES * LANES };

/* torch's CPUGeneratorImpl. */
typedef struct generator {
    void *methods, *reference_counts;
    pthread_mutex_t lock;
    uint64_t device, keys;
    void *python_object;
    uint64_t seed;
    int32_t left; /* One more than the words that are still to be read. */
    bool is_seeded;
    uint32_t next, state[BL_TWISTER_WORDS];
} generator;

/* A generator's state, with room for loops to run past its end. */
typedef struct twister {
    uint32_t words[BL_TWISTER_WORDS + 2 * BLOCK_ELEMENTS];
    int next; /* BL_TWISTER_WORDS once all have been read. */
} twister;

#define INLINED static inline __attribute__((always_inline))

INLINED uint32_t twisted(uint32_t own, uint32_t following, uint32_t middle) {
    uint32_t joined = (own & BL_TWISTER_HIGH_BIT) | (following & ~BL_TWISTER_HIGH_BIT);
    return middle ^ (joined >> 1) ^ (-(following & 1) & BL_TWISTER_MATRIX);
}

INLINED uint32_t tempered(uint32_t value) {
    value ^= value >> 11;
    value ^= (value << 7) & BL_TWISTER_FIRST_TEMPER;
    value ^= (value << 15) & BL_TWISTER_SECOND_TEMPER;
    return value ^ (value >> 18);
}

INLINED void twist_run(uint32_t *words, int first, int end, int middle) {
    for (ptrdiff_t index = first; index < end; index++)
        words[index] = twisted(words[index], words[index + 1], words[index + middle]);
}

/* The first new words are repeated after the end, so that no index wraps round inside a vector. */
INLINED void twist(twister *source) {
    enum { REPEATED = LANES / 2, EARLY = (BL_TWISTER_WORDS - BL_TWISTER_MIDDLE) / REPEATED * REPEATED };
    twist_run(source->words, 0, EARLY, BL_TWISTER_MIDDLE);
    memcpy(source->words + BL_TWISTER_WORDS, source->words, REPEATED * sizeof *source->words);
    twist_run(source->words, EARLY, EARLY + REPEATED, BL_TWISTER_MIDDLE);
    twist_run(source->words, EARLY + REPEATED, BL_TWISTER_WORDS, BL_TWISTER_MIDDLE - BL_TWISTER_WORDS);
    source->next = 0;
}

INLINED int32_t high_bits(uint32_t word) {
    return (int32_t)(tempered(word) & BL_TWISTER_HIGH_FRACTION);
}

INLINED bool is_below(uint32_t high, uint32_t low, uint64_t limit) {
    return ((uint64_t)high_bits(high) << 32 | tempered(low)) < limit;
}

/* The same for a block, from the high words alone. False if one ties, as one in two million does. */
INLINED bool compare_high_words(const uint32_t *restrict pairs, uint64_t limit, uint8_t *restrict results) {
    int32_t high_limit = (int32_t)(limit >> 32), ties = 0;
    for (ptrdiff_t index = 0; index < BLOCK_ELEMENTS; index++) {
        uint64_t pair; /* Given loads that skip words, GCC would leave the last vector to scalar code. */
        memcpy(&pair, pairs + 2 * index, sizeof pair);
        int32_t high = high_bits((uint32_t)pair);
        results[index] = high < high_limit;
        ties |= high == high_limit ? -1 : 0;
    }
    return ties == 0;
}

INLINED void draw_inlined(twister *source, uint8_t *mask, int64_t count, uint64_t limit) {
    for (const uint8_t *end = mask + count; mask < end;) {
        if (source->next == BL_TWISTER_WORDS - 1) {
            uint32_t high = source->words[source->next];
            twist(source);
            *mask++ = is_below(high, source->words[source->next++], limit);
        } else if (source->next == BL_TWISTER_WORDS) {
            twist(source);
        }
        const uint32_t *pairs = source->words + source->next;
        ptrdiff_t taken = Py_MIN((BL_TWISTER_WORDS - source->next) / 2, end - mask);
        if (end - mask < BLOCK_ELEMENTS || !compare_high_words(pairs, limit, mask)) {
            for (ptrdiff_t index = 0; index < taken; index++)
                mask[index] = is_below(pairs[2 * index], pairs[2 * index + 1], limit);
        }
        source->next += 2 * (int)taken;
        mask += taken;
    }
}

INLINED void skip_inlined(twister *source, int64_t words) {
    for (words += source->next; words > BL_TWISTER_WORDS; words -= BL_TWISTER_WORDS)
        twist(source);
    source->next = (int)words;
}

/* With no mask, it only passes over the elements. */
BL_FOR_WIDE_VECTORS static void draw(twister *source, uint8_t *mask, int64_t count, double chance) {
    if (mask != NULL)
        draw_inlined(source, mask, count, bl_twister_limit(chance));
    else
        skip_inlined(source, 2 * count);
}

/* False for a state that only `set_state` can make. */
static bool load(twister *source, const generator *owner) {
    *source = (twister){.next = BL_TWISTER_WORDS + 1 - owner->left};
    memcpy(source->words, owner->state, sizeof owner->state);
    return owner->left == 1 || (owner->left > 1 && source->next == (int64_t)owner->next);
}

static void store(generator *owner, const twister *source) {
    memcpy(owner->state, source->words, sizeof owner->state);
    owner->next = (uint32_t)source->next;
    owner->left = BL_TWISTER_WORDS + 1 - source->next;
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

/* The next words that the source will give. */
static void write_stream(const twister *source, uint32_t *stream) {
    size_t unread = (size_t)(BL_TWISTER_WORDS - source->next);
    twister following = *source;
    twist(&following);
    memcpy(stream, source->words + source->next, unread * sizeof *stream);
    memcpy(stream + unread, following.words, (size_t)source->next * sizeof *stream);
}

/* The elements of a tensor, or NULL with an exception. */
static void *dense_data(PyObject *tensor, bl_dtype wanted) {
    bl_dtype dtype;
    const bl_tensor_impl *impl = bl_torch_is_tensor(tensor) ? bl_impl(tensor) : NULL;
    int bytes = bl_dtype_table[wanted].bytes;
    if (impl != NULL && bl_impl_is_plain(impl, &dtype) && dtype == wanted &&
        bl_body(impl)->element_count > 0 && bl_impl_span(impl) == bl_body(impl)->element_count &&
        bl_impl_has_memory(impl, bytes))
        return bl_impl_data(impl, bytes);
    PyErr_SetString(PyExc_ValueError, "streams and masks must be dense int32 and bool tensors");
    return NULL;
}

static PyObject *can_reserve_streams(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    generator *shared = default_generator();
    twister source;
    /* Another thread may be half way through a draw. */
    if (shared == NULL || pthread_mutex_trylock(&shared->lock) != 0)
        return PyBool_FromLong(shared != NULL);
    bool is_valid = load(&source, shared);
    (void)pthread_mutex_unlock(&shared->lock);
    return PyBool_FromLong(is_valid);
}

/* Moves a generator past the mask of an attention, and fills in streams of shape [blocks, heads..., words].
 */
static PyObject *reserve_streams(PyObject *Py_UNUSED(module), PyObject *arguments) {
    unsigned long long address;
    long long head_scores, block_scores;
    PyObject *tensor;
    uint32_t *streams = PyArg_ParseTuple(arguments, "KOLL", &address, &tensor, &head_scores, &block_scores)
                            ? dense_data(tensor, BL_INT32)
                            : NULL;
    if (streams == NULL)
        return NULL;
    int64_t blocks = head_scores > 0 && block_scores > 0 ? (head_scores - 1) / block_scores + 1 : 0;
    int64_t heads = blocks > 0 ? bl_body(bl_impl(tensor))->element_count / BL_TWISTER_WORDS / blocks : 0;
    generator *owner = (generator *)(uintptr_t)address;
    twister source;
    bool is_valid = heads > 0 && default_generator() != NULL;
    if (is_valid) {
        PyThreadState *suspended = PyEval_SaveThread();
        (void)pthread_mutex_lock(&owner->lock);
        is_valid = load(&source, owner);
        for (int64_t index = 0; is_valid && index < heads * blocks; index++) {
            int64_t head = index / blocks, block = index % blocks;
            write_stream(&source, streams + (block * heads + head) * BL_TWISTER_WORDS);
            draw(&source, NULL, Py_MIN(block_scores, head_scores - block * block_scores), 0);
        }
        if (is_valid)
            store(owner, &source);
        (void)pthread_mutex_unlock(&owner->lock);
        PyEval_RestoreThread(suspended);
    }
    return is_valid ? Py_NewRef(Py_None)
                    : PyErr_Format(PyExc_RuntimeError, "the generator cannot be cut into streams");
}

/* Fills an equal part of the mask from each stream. */
static PyObject *draw_from_streams(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *stream_tensor, *mask_tensor;
    double chance;
    if (!PyArg_ParseTuple(arguments, "OOd", &stream_tensor, &mask_tensor, &chance))
        return NULL;
    const uint32_t *streams = dense_data(stream_tensor, BL_INT32);
    uint8_t *mask = streams != NULL ? dense_data(mask_tensor, BL_BOOL) : NULL;
    if (mask == NULL)
        return NULL;
    int64_t count = bl_body(bl_impl(stream_tensor))->element_count / BL_TWISTER_WORDS;
    for (int64_t index = 0; index < count; index++) {
        int64_t length = bl_body(bl_impl(mask_tensor))->element_count / count;
        twister source = {0};
        memcpy(source.words, streams + index * BL_TWISTER_WORDS, BL_TWISTER_WORDS * sizeof *streams);
        draw(&source, mask + index * length, length, chance);
    }
    Py_RETURN_NONE;
}

PyMethodDef bl_stream_functions[] = {
    {"can_reserve_streams", can_reserve_streams, METH_NOARGS, NULL},
    {"reserve_streams", reserve_streams, METH_VARARGS, NULL},
    {"draw_from_streams", draw_from_streams, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

/* A check: the straight-line program that decides whether a segment may run, and binds what it runs on.
 *
 * It knows nothing of Python or torch. It loads words, calls helpers, compares, binds symbols and keeps
 * words for its caller. codegen/guards/check.h turns it into one native function.
 *
 * A builder that runs out of memory marks the check, and bl_check_finish reports it. */
#ifndef BL_RUNTIME_CHECK_H
#define BL_RUNTIME_CHECK_H

#include <stdio.h>

#include "ir/shapes/shapes.h"

typedef struct bl_check bl_check;
/* Names a 64-bit word that an earlier instruction produced. */
typedef int32_t bl_register;
/* Registers that hold the function's own parameters. */
enum { BL_CHECK_ARGUMENT, BL_CHECK_SYMBOLS, BL_CHECK_KEPT };
enum { BL_CHECK_MAX_ARGUMENTS = 4 };

/* Returns 0 when every guard holds, or else the label of the first that does not. */
typedef int32_t (*bl_check_function)(void *argument, int64_t *symbols, intptr_t *kept);
/* Takes up to BL_CHECK_MAX_ARGUMENTS pointers or intptr_t, and returns one. */
typedef void (*bl_check_helper)(void);

typedef enum bl_word_op { BL_WORD_ADD, BL_WORD_SUBTRACT, BL_WORD_MULTIPLY, BL_WORD_AND } bl_word_op;

/* Retains `shapes`. NULL when memory ran out. */
bl_check *bl_check_create(bl_shapes *shapes);
void bl_check_destroy(bl_check *check);

/* A positive label for guards. The text says what they assume, such as "x has dtype float32". */
int32_t bl_check_label(bl_check *check, const char *format, ...) __attribute__((format(printf, 2, 3)));
const char *bl_check_label_text(const bl_check *check, int32_t label);
/* Prints every label, one to a line. */
void bl_check_print(const bl_check *check, FILE *stream);

bl_register bl_check_constant(bl_check *check, int64_t value);
bl_register bl_check_address(bl_check *check, const void *address);
/* Reads 1, 2, 4 or 8 bytes at base + offset, and extends them with zeros. */
bl_register bl_check_load(bl_check *check, bl_register base, int64_t offset, int bytes);
/* A hint that the check is likely to read this address, which need not stay valid. */
void bl_check_expect_read(bl_check *check, const void *address);
/* Wraps on overflow. */
bl_register bl_check_compute(bl_check *check, bl_word_op op, bl_register left, bl_register right);
bl_register bl_check_call(bl_check *check, bl_check_helper helper, const bl_register *arguments, int count);
/* Calls getter(base). If that has once returned the word at base + offset, it does for as long as that word
 * stays. The offset is not zero. */
bl_register bl_check_get_field(bl_check *check, bl_check_helper getter, bl_register base, int32_t offset);
/* Its symbols must be bound already. Overflow and division by zero fail the check. */
bl_register bl_check_size(bl_check *check, const bl_size *size);

/* Compares as signed integers. */
void bl_check_guard(bl_check *check, bl_register left, bl_relation relation, bl_register right,
                    int32_t label);
/* A guard with a fast path: passes at once if the two words are equal. Otherwise it calls the helper, which
 * returns 0 to pass, or a label. */
void bl_check_recheck(bl_check *check, bl_register left, bl_register right, bl_check_helper helper,
                      const bl_register *arguments, int count);
void bl_check_bind(bl_check *check, const bl_size *symbol, bl_register value);
/* Stores the word in the next element of `kept`, and returns that element's index. */
int32_t bl_check_keep(bl_check *check, bl_register value);

/* Appends the shape environment's guards. Nothing can be added afterwards. */
bl_status bl_check_finish(bl_check *check, bl_error *error);
int32_t bl_check_kept_count(const bl_check *check);
/* How many of the guards came from the shape environment. */
int32_t bl_check_shape_guard_count(const bl_check *check);

/* Runs the check without compiling it. This is the oracle for the native function, and serves segments that
 * are not worth a compilation. */
int32_t bl_check_evaluate(const bl_check *check, void *argument, int64_t *symbols, intptr_t *kept);

#endif

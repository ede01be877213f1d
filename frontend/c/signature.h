/* The declared signatures of C functions, for libffi. */
#ifndef BL_FRONTEND_C_SIGNATURE_H
#define BL_FRONTEND_C_SIGNATURE_H

#include <ffi.h>
#include <stdarg.h>

#include "include/brushless.h"
#include "support/status.h"

enum { BL_MAX_PARAMETERS = 32 };

/* A signature is a string in the public interface. include/brushless.h lists its letters. */
enum { BL_INPUT_LETTER = 't', BL_OUTPUT_LETTER = 'o', BL_STRING_LETTER = 's' };
#define BL_NUMBER_AND_POINTER_LETTERS "ilfdp"
#define BL_TRACED_FUNCTION_LETTERS BL_NUMBER_AND_POINTER_LETTERS "to"
#define BL_EFFECT_LETTERS BL_NUMBER_AND_POINTER_LETTERS "st"
#define BL_HOST_CALL_LETTERS BL_EFFECT_LETTERS "o"

/* It points into itself, so it is never copied. */
typedef struct bl_signature {
    int count;
    char letters[BL_MAX_PARAMETERS];
    ffi_type *types[BL_MAX_PARAMETERS];
    ffi_cif interface;
} bl_signature;

typedef union bl_c_argument {
    int integer;
    int64_t long_integer;
    float single;
    double real;
    void *pointer;
} bl_c_argument;

/* `allowed` lists the letters that it may have. */
bl_status bl_signature_parse(bl_signature *signature, const char *letters, const char *allowed,
                             ffi_type *result, bl_error *error);
/* Reads one variadic argument for each letter but o. */
void bl_signature_read(const bl_signature *signature, va_list list, bl_c_argument *arguments);
/* Returns 0 for a function that returns void. */
int bl_signature_call(const bl_signature *signature, bl_c_function function, bl_c_argument *arguments);

static inline bool bl_letter_is_tensor(char letter) {
    return letter == BL_INPUT_LETTER || letter == BL_OUTPUT_LETTER;
}

#endif

#include "frontend/c/signature.h"

#include <string.h>

static ffi_type *type_of(char letter) {
    switch (letter) {
    case 'i':
        return &ffi_type_sint;
    case 'l':
        return &ffi_type_sint64;
    case 'f':
        return &ffi_type_float;
    case 'd':
        return &ffi_type_double;
    default:
        return &ffi_type_pointer;
    }
}

bl_status bl_signature_parse(bl_signature *signature, const char *letters, const char *allowed,
                             ffi_type *result, bl_error *error) {
    if (letters == NULL)
        return bl_fail(error, BL_INVALID_ARGUMENT, "the signature is null");
    if (strlen(letters) > BL_MAX_PARAMETERS)
        return bl_fail(error, BL_INVALID_ARGUMENT, "a signature has at most %d letters", BL_MAX_PARAMETERS);
    signature->count = (int)strlen(letters);
    for (int index = 0; index < signature->count; index++) {
        if (strchr(allowed, letters[index]) == NULL)
            return bl_fail(error, BL_INVALID_ARGUMENT,
                           "the signature \"%s\" has '%c', which is not one of \"%s\"", letters,
                           letters[index], allowed);
        signature->letters[index] = letters[index];
        signature->types[index] = type_of(letters[index]);
    }
    if (ffi_prep_cif(&signature->interface, FFI_DEFAULT_ABI, (unsigned)signature->count, result,
                     signature->types) != FFI_OK)
        return bl_fail(error, BL_INTERNAL_ERROR, "libffi refuses the signature \"%s\"", letters);
    return BL_OK;
}

void bl_signature_read(const bl_signature *signature, va_list list, bl_c_argument *arguments) {
    for (int index = 0; index < signature->count; index++) {
        char letter = signature->letters[index];
        if (letter == 'i')
            arguments[index].integer = va_arg(list, int);
        else if (letter == 'l')
            arguments[index].long_integer = va_arg(list, int64_t);
        else if (letter == 'f')
            arguments[index].single = (float)va_arg(list, double);
        else if (letter == 'd')
            arguments[index].real = va_arg(list, double);
        else
            arguments[index].pointer = letter == BL_OUTPUT_LETTER ? NULL : va_arg(list, void *);
    }
}

int bl_signature_call(const bl_signature *signature, bl_c_function function, bl_c_argument *arguments) {
    void *addresses[BL_MAX_PARAMETERS];
    for (int index = 0; index < signature->count; index++)
        addresses[index] = &arguments[index];
    ffi_arg result = 0;
    ffi_call((ffi_cif *)&signature->interface, function, &result, addresses);
    return (int)result;
}

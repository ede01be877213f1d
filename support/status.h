/* How every layer reports failure: a status, and a message that names the cause. */
#ifndef BL_SUPPORT_STATUS_H
#define BL_SUPPORT_STATUS_H

/* For bl_status and bl_host. Only frontend/c/ needs the rest of the public header. */
#define BL_COMMON_TYPES_ONLY
#include "include/brushless.h"
#undef BL_COMMON_TYPES_ONLY

typedef struct bl_error {
    bl_status status;
    char message[252];
} bl_error;

/* Stores the status and the message, if `error` is not NULL, and returns the status. */
bl_status bl_fail(bl_error *error, bl_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Returns any status other than BL_OK from the enclosing function. */
#define BL_TRY(call)                                                                                         \
    do {                                                                                                     \
        bl_status tried_status = (call);                                                                     \
        if (tried_status != BL_OK)                                                                           \
            return tried_status;                                                                             \
    } while (0)

#define BL_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

#endif

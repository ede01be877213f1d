#include "support/status.h"

#include <stdarg.h>
#include <stdio.h>

bl_status bl_fail(bl_error *error, bl_status status, const char *format, ...) {
    if (error == NULL)
        return status;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    error->status = status;
    return status;
}

#include "codegen/dump.h"

#include <stdlib.h>
#include <string.h>

bool bl_dump_requested(const char *stage) {
    const char *list = getenv("BRUSHLESS_DUMP");
    return list != NULL && (strcmp(list, "all") == 0 || strstr(list, stage) != NULL);
}

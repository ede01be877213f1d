#include "codegen/dump.h"

#include <stdlib.h>
#include <string.h>

static _Thread_local const char *redirected_stages;
static _Thread_local FILE *redirected_stream;

bool bl_dump_requested(const char *stage) {
    const char *list = redirected_stages != NULL ? redirected_stages : getenv("BRUSHLESS_DUMP");
    return list != NULL && (strcmp(list, "all") == 0 || strstr(list, stage) != NULL);
}

bool bl_dump_wants_code(void) {
    return bl_dump_requested("llvm") || bl_dump_requested("assembly");
}

FILE *bl_dump_stream(void) {
    return redirected_stages != NULL && redirected_stream != NULL ? redirected_stream : stderr;
}

void bl_dump_redirect(const char *stages, FILE *stream) {
    redirected_stages = stages;
    redirected_stream = stream;
}

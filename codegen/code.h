/* Machine code that is loaded in this process. */
#ifndef BL_CODEGEN_CODE_H
#define BL_CODEGEN_CODE_H

typedef struct bl_code bl_code;

/* Frees it. NULL is allowed. Any thread may call this. */
void bl_code_release(bl_code *code);

#endif

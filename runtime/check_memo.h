/* A short cut through a long check, most of which reads the same words on every run.
 *
 * A model's check follows pointers through thousands of objects that never change. If a load has had one
 * address and one result in every run that the memo has watched, it is *steady*, and so is all that is
 * computed from steady words alone. The memo lists such loads with their results, in their order, and keeps
 * only the other instructions:
 *
 *     check                               memo
 *     a = load 0x500                      0x500 holds 0x900
 *     b = load a + 8                      0x908 holds 3
 *     guard b == 3
 *     c = load argument                   c = load argument
 *     guard c < b                         guard c < 3
 *
 * The listed loads do not wait for one another, and need no dispatch. If one differs, the check runs in full.
 * So the answer is always the check's, and no address is read that the check would not read. */
#ifndef BL_RUNTIME_CHECK_MEMO_H
#define BL_RUNTIME_CHECK_MEMO_H

#include "runtime/check.h"

typedef struct bl_check_memo bl_check_memo;

/* `function` is the check as native code. A run may start again, and then first calls `restart` with its
 * argument, to undo what the helpers have done. NULL if the check is too short to gain, or memory ran out. */
bl_check_memo *bl_check_memo_create(const bl_check *check, bl_check_function function,
                                    void (*restart)(void *argument));
void bl_check_memo_destroy(bl_check_memo *memo);
/* As the check's function, but the caller keeps runs from overlapping. */
int32_t bl_check_memo_run(bl_check_memo *memo, void *argument, int64_t *symbols, intptr_t *kept);

#endif

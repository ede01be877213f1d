/* Memory planning: where each buffer of a schedule lives. */
#ifndef BL_CODEGEN_MEMORY_STORAGE_H
#define BL_CODEGEN_MEMORY_STORAGE_H

#include "codegen/loops/schedule.h"

/* Gives each buffer a place, and adds the copies and the undo stages that this needs. */
void bl_assign_storage(bl_schedule *schedule);

/* Its parts, one file each. */

/* Appends the stages that give the store's buffer its constant first contents. */
void bl_append_fill(bl_schedule *schedule, const bl_loop_body *body, const bl_value *store);
/* Appends a stage that saves the elements that the store will overwrite, and lists one that puts them back.
 */
void bl_append_undo_log(bl_schedule *schedule, bl_stage *stage, const bl_value *store);
/* Where a cache is copied to be made longer, and decoding is the first to read it, has that make the copy. */
void bl_move_copies_into_decoding(bl_schedule *schedule);
/* Places the buffers that still have no place. */
void bl_place_temporaries(bl_schedule *schedule);

#endif

/* Asking whether the system would grant memory, without using any. */
#ifndef BL_SUPPORT_OS_ADDRESS_SPACE_H
#define BL_SUPPORT_OS_ADDRESS_SPACE_H

#include <stdbool.h>
#include <stddef.h>

/* Whether one allocation of this size would succeed now. */
bool bl_could_allocate(size_t bytes);
/* Whether small allocations that add up to this would. The total may exceed the machine's memory. */
bool bl_has_address_space(size_t bytes);

#endif

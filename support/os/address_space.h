/* The process's address space: what the system would still grant, and the size of its pages. */
#ifndef BL_SUPPORT_OS_ADDRESS_SPACE_H
#define BL_SUPPORT_OS_ADDRESS_SPACE_H

#include <stdbool.h>
#include <stddef.h>

/* Whether one allocation of this size would succeed now. */
bool bl_could_allocate(size_t bytes);
/* Whether small allocations that add up to this would. The total may exceed the machine's memory. */
bool bl_has_address_space(size_t bytes);

/* Asks for large pages within a range that has not been touched yet. They spare the TLB. */
void bl_prefer_large_pages(void *memory, size_t bytes);

#endif

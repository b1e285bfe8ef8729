/* A program may enter a namespace through ctypes. That asks the C library itself for the function,
 * and so passes over the preload collector's. For that one look-up, the library object is therefore
 * lent the whole program's handle. Both of these need the GIL. */
#pragma once

void python_ctypes_open(void);

/* Gets the arguments of the audit event. */
void python_ctypes_on_look_up(void *details);

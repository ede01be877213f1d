/* Keeps the program's signal handlers and their exceptions out of our own work.
 *
 * CPython runs a handler inside whatever Python the main thread happens to run. Inside ours, such as a replay
 * on proxies, the handler's exception would look like a failure of our own, and be cleared. So signals are
 * *held* while we work, as they are during any long C call, and *delivered* where the program can take an
 * exception. The functions here need the GIL. */
#ifndef BL_FRONTEND_PYTHON_CPYTHON_SIGNALS_H
#define BL_FRONTEND_PYTHON_CPYTHON_SIGNALS_H

#include <Python.h>

#include <stdbool.h>

/* Runs before the handlers that we deliver, to put in order what they could see. It may be NULL. */
extern void (*bl_before_signal_handlers)(void);

/* Returns whether they were held already, for bl_signals_release. */
bool bl_signals_hold(void);
/* Unless they `were_held`, ends the hold and delivers. False if that raised. */
bool bl_signals_release(bool were_held);
/* Runs the pending handlers, held or not, and raises what bl_clear_own_error has put aside. False if there
 * was such an exception. It replaces any that was set, and has that as its context. */
bool bl_signals_deliver(void);
/* Ends a hold, for the program's own code. CPython then runs the pending handlers when it next would. */
void bl_signals_allow(void);
/* Whether a handler waits to be run. Any thread may ask, without the GIL. */
bool bl_signals_are_pending(void);
/* Whether the program may have set a handler of its own. */
bool bl_has_signal_handlers(void);
/* Whether handlers run on this thread, held or not. */
bool bl_thread_takes_signals(void);

/* Whether a call that we made for ourselves can have raised the exception that is set. It cannot have raised
 * a KeyboardInterrupt, a TimeoutError, or whatever else another thread has sent. */
bool bl_is_own_error(void);
/* Clears any exception. One that is not our own is put aside for the next delivery. */
void bl_clear_own_error(void);

#endif

/* The process itself: its end, its parent, its memory and its clock. */
#ifndef PROCESS_H
#define PROCESS_H

#include <stdbool.h>
#include <stddef.h>

/* One process serves one game, so any layer may end the run and leave the tidying to the system.
 * Both print one line. Nothing else prints, so the engine's pipe cannot fill (LAUNCH-OUTPUT). */
_Noreturn void finish(const char *reason);
_Noreturn void fail(const char *format, ...);

/* After watch_parent, check_parent finishes the run if the launching process has died (END-DEATH). */
void watch_parent(void);
void check_parent(void);

/* After watch_signals, a first SIGINT or SIGTERM only makes asked_to_stop true (END-INTERRUPT). */
void watch_signals(void);
bool asked_to_stop(void);

/* realloc that never gives NULL, even for 0 bytes. */
void *resize(void *block, size_t size);

double seconds(void);
void sleep_ms(int ms);

#endif

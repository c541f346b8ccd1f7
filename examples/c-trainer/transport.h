/* What training needs of a socket or of shared memory. Any of these calls finishes the process if
 * the game has stopped or died (END-STOP, END-DEATH). None limits how long the game may play
 * (TIME-PATIENCE). */
#ifndef TRANSPORT_H
#define TRANSPORT_H

#include "config.h"

/* Both transports copy numbers as they lie in memory. */
#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The protocol is little-endian, and nothing here swaps bytes."
#endif

typedef struct {
    void (*receive_network)(Config *config);
    Buffer *(*receive_buffer)(Config *config);
    void (*send_set)(const Config *config, int version);
    void (*send_ping)(void);
    void (*send_complete)(int times); /* returns when it is safe to exit */
    void (*check_game)(void);         /* does not wait */
} Transport;

/* Each waits for a game and reads its config. `path` is the task's folder, or 5.5's one file. */
const Transport *socket_open(Config *config, const char *address);
const Transport *shm_attach(Config *config, const char *guid, const char *path, bool one_file);

#endif

/* A replay buffer: the arrays that the config declares, and the rows that they last received. */
#ifndef BUFFER_H
#define BUFFER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* In the order of the experience message. */
typedef enum {
    STARTS, LENGTHS,                                                /* int32_t, a row an episode */
    COMPLETION_MODES,                                               /* uint8_t, a row an episode */
    FINAL_OBSERVATIONS, FINAL_MEMORY_STATES,                        /* float, a row an episode */
    OBSERVATIONS, ACTIONS, ACTION_MODIFIERS, MEMORY_STATES, REWARDS /* float, a row a step */
} Field;

typedef struct {
    Field field;
    int stream;         /* its place in the config's list */
    int width;          /* may be 0 (EXP-NO-MEMORY) */
    void *rows;         /* a block of its own, so floats are aligned whatever came before (EXP-ALIGNMENT) */
    size_t size;        /* of `rows`, in bytes */
    const void *region; /* shared memory only */
} Array;

typedef struct {
    int max_episodes, max_steps;
    int episodes, steps;
    int array_count;
    Array *arrays; /* in the order of the experience message */
} Buffer;

void buffer_declare(Buffer *buffer, Field field, int stream, int width);

/* The bytes of an array when its buffer is full. */
uint64_t buffer_capacity(const Buffer *buffer, const Array *array);

/* Checks the counts that a game has announced, and makes room for them. */
void buffer_resize(Buffer *buffer, int episodes, int steps);

/* False if there is nothing to learn from the rows. Fails if an episode lies outside them. */
bool buffer_usable(const Buffer *buffer);

#endif

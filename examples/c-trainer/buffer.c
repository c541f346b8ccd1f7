#include "buffer.h"

#include <math.h>

#include "process.h"

static uint64_t bytes(const Array *array, int episodes, int steps)
{
    uint64_t rows = (uint64_t)(array->field < OBSERVATIONS ? episodes : steps);
    return rows * (uint64_t)array->width * (array->field == COMPLETION_MODES ? 1 : 4);
}

void buffer_declare(Buffer *buffer, Field field, int stream, int width)
{
    buffer->arrays = resize(buffer->arrays, (size_t)(buffer->array_count + 1) * sizeof(Array));
    buffer->arrays[buffer->array_count++] = (Array){.field = field, .stream = stream, .width = width};
}

uint64_t buffer_capacity(const Buffer *buffer, const Array *array)
{
    return bytes(array, buffer->max_episodes, buffer->max_steps);
}

void buffer_resize(Buffer *buffer, int episodes, int steps)
{
    /* The limits themselves are allowed, and so is 0 (SEC-BOUNDS, EXP-COUNTS, EXP-EMPTY). */
    if (episodes < 0 || episodes > buffer->max_episodes || steps < 0 || steps > buffer->max_steps)
        fail("a buffer claims %d episodes and %d steps, but the config allows %d and %d", episodes, steps,
             buffer->max_episodes, buffer->max_steps);
    buffer->episodes = episodes;
    buffer->steps = steps;
    for (int i = 0; i < buffer->array_count; i++) {
        Array *array = &buffer->arrays[i];
        array->size = (size_t)bytes(array, episodes, steps);
        array->rows = resize(array->rows, array->size);
    }
}

bool buffer_usable(const Buffer *buffer)
{
    /* Every buffer begins with these two arrays. A learner will index with them (SEC-BOUNDS). */
    const int32_t *starts = buffer->arrays[STARTS].rows, *lengths = buffer->arrays[LENGTHS].rows;
    for (int i = 0; i < buffer->episodes; i++)
        if (starts[i] < 0 || lengths[i] < 0 || lengths[i] > buffer->steps - starts[i])
            fail("episode %d lies outside its buffer's %d steps", i, buffer->steps);

    for (int i = 0; i < buffer->array_count; i++) {
        const Array *array = &buffer->arrays[i];
        if (array->field < FINAL_OBSERVATIONS)
            continue;
        const float *values = array->rows;
        for (size_t k = 0; k < array->size / sizeof(float); k++)
            if (!isfinite(values[k]))
                return false; /* EXP-NON-FINITE */
    }
    return buffer->episodes > 0 && buffer->steps > 0;
}

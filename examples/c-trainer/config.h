/* What the config says, with the storage that it sizes. */
#ifndef CONFIG_H
#define CONFIG_H

#include "buffer.h"
#include "json.h"

enum { MAX_NETWORKS = 16, MAX_BUFFERS = 64 }; /* SEC-BOUNDS */

typedef struct {
    size_t size;
    unsigned char *snapshot; /* NULL until the game has sent it */
    void *region;            /* shared memory only */
} Network;

typedef struct {
    bool cloning;
    bool is_5_5; /* no versions in messages, and no reading on after Complete */
    int iterations, iterations_per_gather;
    Json schemas, settings; /* for a learner; the protocol needs no more of them */
    int network_count, buffer_count;
    Network networks[MAX_NETWORKS]; /* by Id (CONFIG-IDS) */
    Buffer buffers[MAX_BUFFERS];    /* by Id */
} Config;

/* Fills a zeroed Config from the data config and the trainer config, whose text must outlive it. */
void config_read(Config *config, Json data, Json trainer);

/* The entry of a list whose `key` is `id`. */
Json config_entry(Json list, const char *key, int id);

/* Both check an id that the game has sent. config_new_network also makes room for the snapshot. */
Network *config_new_network(Config *config, int id);
Buffer *config_buffer(Config *config, int id);

#endif

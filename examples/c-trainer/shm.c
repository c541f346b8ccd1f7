/* The shared-memory transport: spec/shared-memory.md. */
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "process.h"
#include "transport.h"

enum {
    EPISODE_NUM, STEP_NUM, EXPERIENCE_SIGNAL, CONFIG_SIGNAL, NETWORK_SIGNAL,
    COMPLETE_SIGNAL, STOP_SIGNAL, PING_SIGNAL, NETWORK_ID, BUFFER_ID, CONTROL_COUNT
};
enum { LOWERED, RAISED };

/* Atomic accesses keep a signal behind the data that it announces. */
static _Atomic int32_t *controls;
_Static_assert(sizeof *controls == 4 && ATOMIC_INT_LOCK_FREE == 2, "a control must be a bare i32");

static const char *const REGION_KEYS[] = {
    [STARTS] = "EpisodeStartsGuid",
    [LENGTHS] = "EpisodeLengthsGuid",
    [COMPLETION_MODES] = "EpisodeCompletionModesGuid",
    [FINAL_OBSERVATIONS] = "EpisodeFinalObservationsGuids",
    [FINAL_MEMORY_STATES] = "EpisodeFinalMemoryStatesGuids",
    [OBSERVATIONS] = "ObservationsGuids",
    [ACTIONS] = "ActionsGuids",
    [ACTION_MODIFIERS] = "ActionModifiersGuids",
    [MEMORY_STATES] = "MemoryStatesGuids",
    [REWARDS] = "RewardsGuids",
};

static void check_game(void)
{
    if (controls && controls[STOP_SIGNAL]) {
        controls[STOP_SIGNAL] = LOWERED;
        finish("the game has stopped training");
    }
    check_parent(); /* A death leaves no mark in the controls. */
}

static void wait_until(int signal, bool raised)
{
    /* Brisk within a handshake, and slower once the game is evidently playing (TIME-IDLE). */
    for (long long turn = 0; check_game(), (controls[signal] != 0) != raised; turn++)
        sleep_ms(turn < 100 ? 1 : 5);
}

/* Regions are never created or removed here, and most are mapped read-only (SHM-LEAVE). */
static void *map(const char *name, size_t size, bool writable)
{
    char path[64];
    size_t length = strspn(name, "{}-_0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz");
    if (name[length] || length + 2 > sizeof path)
        fail("a region's name is not a GUID"); /* SEC-TEXT */
    path[0] = '/';
    strcpy(path + 1, name);

    struct stat status;
    int file = shm_open(path, writable ? O_RDWR : O_RDONLY, 0);
    if (file < 0 || fstat(file, &status)) {
        int error = errno;
        check_game(); /* A game that stops frees its regions at once. */
        fail("cannot open the region %s: %s", name, strerror(error));
    }
    if ((uint64_t)status.st_size < size)
        fail("the region %s is smaller than %zu bytes", name, size); /* SEC-BOUNDS */
    void *region = mmap(NULL, size, writable ? PROT_READ | PROT_WRITE : PROT_READ, MAP_SHARED, file, 0);
    if (region == MAP_FAILED)
        fail("cannot map the region %s: %s", name, strerror(errno));
    close(file);
    return region;
}

static void *map_listed(Json guid, const char *key, size_t size, bool writable)
{
    char name[64];
    if (!json_string(guid, name, sizeof name))
        fail("the config lacks a region's name under %s", key);
    return map(name, size, writable);
}

static void map_regions(Config *config, Json names)
{
    for (int id = 0; id < config->network_count; id++) {
        Json entry = config_entry(json_get(names, "NetworkGuids"), "NetworkId", id);
        Network *network = &config->networks[id];
        network->region = map_listed(json_get(entry, "Guid"), "NetworkGuids", network->size, true);
    }
    for (int id = 0; id < config->buffer_count; id++) {
        Json entry = json_at(json_get(names, "ReplayBuffers"), id);
        Buffer *buffer = &config->buffers[id];
        for (int i = 0; i < buffer->array_count; i++) {
            Array *array = &buffer->arrays[i];
            const char *key = REGION_KEYS[array->field];
            Json guid = json_get(entry, key);
            if (array->field >= FINAL_OBSERVATIONS)
                guid = json_at(guid, array->stream);
            size_t size = (size_t)buffer_capacity(buffer, array);
            if (size) /* An array of no bytes has no region (EXP-NO-MEMORY). */
                array->region = map_listed(guid, key, size, false);
        }
    }
}

static void receive_network(Config *config)
{
    controls[NETWORK_SIGNAL] = RAISED; /* SHM-ASK */
    wait_until(NETWORK_SIGNAL, LOWERED);
    Network *network = config_new_network(config, controls[NETWORK_ID]);
    memcpy(network->snapshot, network->region, network->size);
}

static Buffer *receive_buffer(Config *config)
{
    wait_until(EXPERIENCE_SIGNAL, RAISED);
    Buffer *buffer = config_buffer(config, controls[BUFFER_ID]);
    buffer_resize(buffer, controls[EPISODE_NUM], controls[STEP_NUM]);
    for (int i = 0; i < buffer->array_count; i++) {
        Array *array = &buffer->arrays[i];
        if (array->size)
            memcpy(array->rows, array->region, array->size); /* SHM-ROWS */
    }
    controls[EXPERIENCE_SIGNAL] = LOWERED; /* SHM-TAKE */
    return buffer;
}

/* Returns only when the last network has been taken, or a Complete could overtake it. */
static void send_set(const Config *config, int version)
{
    (void)version; /* Shared memory has none. */
    for (int id = 0; id < config->network_count; id++) {
        const Network *network = &config->networks[id];
        memcpy(network->region, network->snapshot, network->size); /* SHM-OFFER */
        controls[NETWORK_ID] = id;
        controls[NETWORK_SIGNAL] = RAISED;
        wait_until(NETWORK_SIGNAL, LOWERED);
    }
}

static void send_ping(void)
{
    controls[PING_SIGNAL] = RAISED;
}

static void send_complete(int times)
{
    while (times--) {
        controls[COMPLETE_SIGNAL] = RAISED;
        wait_until(COMPLETE_SIGNAL, LOWERED);
    }
}

static Json load(const char *task_dir, const char *name, const char *guid)
{
    size_t room = strlen(task_dir) + strlen(name) + strlen(guid) + sizeof "/Configs/.json";
    char *path = resize(NULL, room);
    snprintf(path, room, "%s/Configs/%s%s.json", task_dir, name, guid);
    Json root = json_load(path);
    free(path);
    return root;
}

const Transport *shm_attach(Config *config, const char *guid, const char *path, bool one_file)
{
    static const Transport transport = {receive_network, receive_buffer, send_set,
                                        send_ping,       send_complete,  check_game};
    controls = map(guid, CONTROL_COUNT * sizeof *controls, true);
    wait_until(CONFIG_SIGNAL, RAISED);
    if (one_file) {
        Json root = json_load(path);
        config_read(config, root, root);
        map_regions(config, json_get(root, "SharedMemory"));
    } else {
        config_read(config, load(path, "data-config", ""), load(path, "trainer-config", ""));
        map_regions(config, load(path, "shared-memory-", guid));
    }
    return &transport;
}

#include "config.h"

#include <limits.h>

#include "process.h"

/* This trainer's own limits (SEC-BOUNDS). */
enum { MAX_SNAPSHOT_BYTES = 1 << 30, MAX_STREAMS = 256, MAX_WIDTH = 1 << 24 };
static const uint64_t MAX_BUFFER_BYTES = SIZE_MAX > UINT32_MAX ? UINT64_C(32) << 30 : 1 << 30;

static int length_of(Json object, const char *key, int low, int high)
{
    int length = json_length(json_get(object, key));
    if (length < low || length > high)
        fail("the config needs %s, a list of %d to %d entries", key, low, high);
    return length;
}

Json config_entry(Json list, const char *key, int id)
{
    Json entry;
    for (int i = 0; (entry = json_at(list, i)); i++)
        if (json_int(entry, key, 0, INT_MAX) == id)
            return entry;
    fail("a list in the config has no entry with %s %d", key, id);
}

/* Every stream is declared, used or not, or the bytes after it would be misread (CONFIG-STREAMS). */
static void read_streams(Buffer *buffer, Field field, Json entry, const char *key)
{
    int count = length_of(entry, key, 0, MAX_STREAMS);
    Json streams = json_get(entry, key);
    for (int i = 0; i < count; i++)
        buffer_declare(buffer, field, i, json_int(json_at(streams, i), "VectorDimensionNum", 0, MAX_WIDTH));
}

static void read_buffer(Buffer *buffer, Json entry)
{
    buffer->max_episodes = json_int(entry, "MaxEpisodeNum", 0, INT_MAX);
    buffer->max_steps = json_int(entry, "MaxStepNum", 0, INT_MAX);

    buffer_declare(buffer, STARTS, 0, 1);
    buffer_declare(buffer, LENGTHS, 0, 1);
    if (json_bool(entry, "HasCompletions"))
        buffer_declare(buffer, COMPLETION_MODES, 0, 1);
    if (json_bool(entry, "HasFinalObservations"))
        read_streams(buffer, FINAL_OBSERVATIONS, entry, "Observations");
    if (json_bool(entry, "HasFinalMemoryStates"))
        read_streams(buffer, FINAL_MEMORY_STATES, entry, "MemoryStates");
    read_streams(buffer, OBSERVATIONS, entry, "Observations");
    read_streams(buffer, ACTIONS, entry, "Actions");
    read_streams(buffer, ACTION_MODIFIERS, entry, "ActionModifiers");
    read_streams(buffer, MEMORY_STATES, entry, "MemoryStates");
    read_streams(buffer, REWARDS, entry, "Rewards");

    uint64_t total = 0;
    for (int i = 0; i < buffer->array_count; i++)
        if ((total += buffer_capacity(buffer, &buffer->arrays[i])) > MAX_BUFFER_BYTES)
            fail("a replay buffer is larger than %d GiB", (int)(MAX_BUFFER_BYTES >> 30));
}

/* No value that the editor can hold is refused (CONFIG-SETTINGS). */
static int setting(Json settings, const char *key, int absent, int least)
{
    int value = json_get(settings, key) ? json_int(settings, key, INT_MIN, INT_MAX) : absent;
    return value < least ? least : value;
}

void config_read(Config *config, Json data, Json trainer)
{
    if (json_get(data, "PolicyNetworkByteNum"))
        fail("the config is from release 5.4, whose protocol is another");

    config->network_count = length_of(data, "Networks", 1, MAX_NETWORKS);
    for (int id = 0; id < config->network_count; id++) {
        Json entry = config_entry(json_get(data, "Networks"), "Id", id);
        config->networks[id].size = (size_t)json_int(entry, "MaxByteNum", 1, MAX_SNAPSHOT_BYTES);
    }

    Json buffers = json_get(data, "ReplayBuffers");
    config->buffer_count = length_of(data, "ReplayBuffers", 1, MAX_BUFFERS);
    for (int id = 0; id < config->buffer_count; id++)
        read_buffer(&config->buffers[id], config_entry(buffers, "Id", id));
    config->is_5_5 = !json_get(json_at(buffers, 0), "ActionModifiers");

    Json method = json_get(trainer, "TrainerMethod");
    config->cloning = json_is(method, "BehaviorCloning");
    if (!config->cloning && !json_is(method, "PPO"))
        fail("the config needs TrainerMethod, PPO or BehaviorCloning");
    config->schemas = json_get(data, "Schemas");
    config->settings = json_get(trainer, config->cloning ? "BehaviorCloningSettings" : "PPOSettings");
    if (!config->settings && !config->cloning)
        config->settings = trainer; /* the flat form */
    config->iterations = setting(config->settings, "IterationNum", 1000000, 0);
    config->iterations_per_gather = setting(config->settings, "IterationsPerGather", 32, 1);
}

Network *config_new_network(Config *config, int id)
{
    if (id < 0 || id >= config->network_count)
        fail("the game sent network %d, which is not in the config", id);
    Network *network = &config->networks[id];
    if (network->snapshot)
        fail("the game sent network %d twice", id);
    network->snapshot = resize(NULL, network->size);
    return network;
}

Buffer *config_buffer(Config *config, int id)
{
    if (id < 0 || id >= config->buffer_count)
        fail("the game sent buffer %d, which is not in the config", id);
    return &config->buffers[id];
}

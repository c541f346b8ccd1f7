/* The order of a run, for either method and over either transport. */
#include "train.h"

#include <math.h>
#include <pthread.h>
#include <stdatomic.h>

#include "learn.h"
#include "process.h"

static const double PING_SECONDS = 0.2;     /* Often enough for 5.5 too (TIME-PING). */
static const double STUCK_SECONDS = 600;    /* for one update (TIME-STUCK) */
static const double CLONING_SECONDS = 0.25; /* between sets (CLONE-BACKLOG) */

/* The learner's thread owns the snapshots from its start until it sets `done`. */
typedef struct {
    Config *config;
    const Buffer *buffer;
    int target;
    atomic_int updates;
    atomic_bool enough, done;
} Learner;

static void *run_learner(void *argument)
{
    Learner *learner = argument;
    do
        learn(learner->config, learner->buffer);
    while (++learner->updates < learner->target && !learner->enough);
    learner->done = true;
    return NULL;
}

static void complete(const Config *config, const Transport *game)
{
    /* From 5.6 a PPO game goes on to wait for each of the other networks (END-RELEASE). */
    game->send_complete(config->cloning || config->is_5_5 ? 1 : config->network_count);
}

/* Makes `target` updates, or fewer if `limit` seconds pass first, and gives their number. */
static int update(Config *config, const Transport *game, const Buffer *buffer, int target, double limit)
{
    Learner learner = {.config = config, .buffer = buffer, .target = target};
    pthread_t thread;
    if (pthread_create(&thread, NULL, run_learner, &learner))
        fail("cannot start the learner's thread");

    double began = seconds(), pinged = began, progressed = began;
    for (int seen = 0; sleep_ms(1), !learner.done;) {
        game->check_game();
        double now = seconds();
        learner.enough = now - began >= limit || asked_to_stop();
        if (seen != learner.updates) {
            seen = learner.updates;
            progressed = now;
        }
        if (now - progressed > STUCK_SECONDS) {
            complete(config, game); /* Silence or a close would crash the editor (spec/hazards.md). */
            fail("one update has taken over %.0f s", STUCK_SECONDS);
        }
        /* Only here, and only in PPO, is the game waiting (SOCK-PING-WAITING, TIME-SILENCE). */
        if (!config->cloning && now - pinged >= PING_SECONDS) {
            game->send_ping();
            pinged = now;
        }
    }
    pthread_join(thread, NULL);
    return learner.updates;
}

/* One set for each buffer, learnt from or not, and no other (REPLY-EACH, REPLY-ONCE, SOCK-QUEUE). */
static void run_ppo(Config *config, const Transport *game)
{
    for (int updates = 0;;) {
        const Buffer *buffer = game->receive_buffer(config);
        int left = config->iterations - updates;
        if (!left || asked_to_stop())
            return; /* Complete is this buffer's answer (END-ITERATIONS, END-INTERRUPT, END-BETWEEN-SETS). */
        int target = left < config->iterations_per_gather ? left : config->iterations_per_gather;
        if (buffer_usable(buffer))
            updates += update(config, game, buffer, target, INFINITY);
        if (asked_to_stop())
            return;
        game->send_set(config, updates);
    }
}

/* One recording, then sets unasked: at least one, whatever the recording holds (REPLY-EACH). */
static void run_cloning(Config *config, const Transport *game)
{
    const Buffer *recording = game->receive_buffer(config);
    int updates = 0, target = buffer_usable(recording) ? config->iterations : 0;
    do {
        if (updates < target)
            updates += update(config, game, recording, target - updates, CLONING_SECONDS);
        game->send_set(config, updates);
    } while (updates < target && !asked_to_stop());
    if (target < config->iterations) {
        complete(config, game);
        finish("nothing was learnt: the recording is empty, or holds a NaN or an infinity");
    }
}

void train(Config *config, const Transport *game)
{
    watch_signals(); /* From here on a game depends on this process. */
    for (int i = 0; i < config->network_count; i++)
        game->receive_network(config);
    if (config->cloning)
        run_cloning(config, game);
    else
        run_ppo(config, game);
    complete(config, game);
    finish(asked_to_stop() ? "asked to stop" : "training is complete");
}

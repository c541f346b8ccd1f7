#include "learn.h"

#include <stdbool.h>
#include <stdio.h>

/* LEARNING GOES HERE. As it stands, the game gets back the networks that it sent.
 *
 * Change the weights in config->networks[id].snapshot (spec/snapshots.md) and no other byte
 * (REPLY-HEADER, REPLY-HASH, REPLY-MODEL, REPLY-STRUCTURE), and keep them finite (REPLY-FINITE).
 * config->cloning tells the method, and config->settings and config->schemas have the rest.
 *
 * The buffer has at least one step and only finite values, but may be shorter than a window
 * (EXP-SHORT). This runs on a thread of its own while the main thread pings, so it can take its
 * time. It should not print while a cloning game plays (LAUNCH-OUTPUT). */
void learn(Config *config, const Buffer *buffer)
{
    static bool has_said_so; /* Delete this once it learns (LEARN-PROGRESS). */
    if (!has_said_so)
        fputs("c-trainer: learns nothing by design\n", stderr);
    has_said_so = true;
    (void)config;
    (void)buffer;
}

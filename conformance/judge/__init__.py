"""The judge: events in, findings out. Every command uses it, and it has no socket, clock or sleep.

1. A caller gives `judging.Judge` each event (`events`) with its time: bytes, a changed control, an exit.
2. `conversation` decodes the bytes (`streams`), updates a small state for each subject (`state`), and yields
   each step that the conversation takes (`rules`), such as a whole set of networks.
3. At each step, the rules for that step (`trainer_rules`, `engine_rules`) read the states. A rule is one
   function for one requirement of the specification, and returns what came instead if that is broken.
4. `Judge.conclude` replays the trainer's side into the engine stand-in (`effects`), so that each finding
   says what the editor would have done.

Limits on time (`thresholds`) are judged only at a `Quiet` event, by which the caller says that it has passed
on everything so far. A delay in lakit itself therefore never counts against the peer.
"""

"""A studio's patched 5.7 engine, whose experience also says which level it was played on.

From the folder that holds this file:

    lakit spec diff 5.7 studio_fork:STUDIO
    lakit spec export studio_fork:STUDIO --wireshark --output studio.lua
    lakit play cartpole --engine studio_fork:STUDIO -- lakit train --engine studio_fork:STUDIO

In a trainer, the new values are `experience.extras["level_id"]` and `experience.extras["difficulty"]`.
"""

from lakit.codec import RELEASES, Experience, Scalar, Tensor

STOCK = RELEASES["5.7"]

STUDIO = STOCK.fork("studio").with_layout(
    STOCK.layout(Experience)
    # One number for each buffer. It names no control, so it travels over sockets only.
    .adding("level_id" / Scalar("i32"), after="buffer_id")
    # One number for each episode. Over shared memory it gets a region, listed under this key.
    .adding("difficulty" / Tensor("f32", "episode_count", region="EpisodeDifficultyGuid"), after="lengths")
)

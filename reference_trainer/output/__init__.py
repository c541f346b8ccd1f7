"""What a run leaves behind and shows: its folder and checkpoints, its log, trackers and display. No torch."""

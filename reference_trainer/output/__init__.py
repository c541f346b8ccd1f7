"""What a run leaves behind and shows: its folder, log, trackers and display. No torch."""

"""Examples for the mutants of the codec and the stand-in that no other quick test killed."""

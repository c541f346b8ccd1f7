"""What `update_spec.py` writes: sample values, the golden vectors and the blocks of the chapters."""

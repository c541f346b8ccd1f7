"""Results, and how they are shown. `check`, `check-engine`, `fuzz` and the pytest plugin all report here.

A command fills a `results.Report`. `terminal` prints one, and `formats` makes its JSON, JUnit and HTML.
"""

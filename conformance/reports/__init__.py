"""Results, and how they are shown. `check`, `check-engine`, `fuzz` and the pytest plugin all report here.

A command fills a `results.Report`. `terminal`, `formats` (JSON and JUnit) and `html_page` each show one.
"""

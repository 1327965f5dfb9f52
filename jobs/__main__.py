"""`python -m jobs`, from a checkout, is the same as `python -m duologue`."""

import runpy

runpy.run_module("duologue", run_name="__main__")

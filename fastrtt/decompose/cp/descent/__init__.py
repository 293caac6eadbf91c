"""One run of the CP solver, from a start to a minimum, in compiled code."""

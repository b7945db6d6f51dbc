VERSION = "0.1.0"

INPUTS_VERSION = 3
"""The version of the rules by which lar generates inputs, and reads them from files.

A checkpoint records it, so that a job resumes on the values that it began with. When a rule changes what a
job's inputs are, raise it, and keep the old rule for the versions below.
"""

"""MODEL_DIR to the bucket and back.

Each host uploads its changed files under new names (`uploader`). Worker 0 merges the hosts' changes (`merge`), and a
file counts only once the manifest that lists it has been swapped in (`manifest`). So a host may die at any point and
leave the last snapshot complete.
"""

"""The job's files to the bucket and back. A snapshot is the files as they were at one moment.

Each host waits for a moment at which no save is under way (`activity`), holds on to the files (`capture`), and uploads
them under new names (`uploader`). Worker 0 finds a moment that suits all hosts (`pod`). A file counts only once the
manifest that lists it has been swapped in (`manifest`), so a host may die at any point.
"""

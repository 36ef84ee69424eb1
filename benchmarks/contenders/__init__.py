"""One file for each contender. They run only in processes of their own, and each has these functions:

prepare()       creates its tables
enqueue(keys)   commits one operation for each key, and returns the time of the last commit
work()          runs one worker until it is stopped
pending()       counts the work that it still means to do by itself
standing()      says what its tables claim, as the fields of benchmarks.verdict.Standing
"""

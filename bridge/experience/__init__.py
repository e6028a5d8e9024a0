"""Experience: the table, the queues that fill it, and the files that hold it."""

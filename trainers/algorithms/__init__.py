"""One file for each algorithm. Copy one, edit it, and name it in `trainer_type`."""

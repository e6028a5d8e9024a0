"""One file per algorithm, beside the maths and the storage that they share."""

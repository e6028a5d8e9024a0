"""Experience on disk: our Parquet recordings, and Unity's `.demo` files."""

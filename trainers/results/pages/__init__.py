"""HTML pages that need no server or network."""

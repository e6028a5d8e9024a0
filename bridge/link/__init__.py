"""The server that players dial, the builds that we launch, and the pool of them."""

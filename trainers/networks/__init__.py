"""The networks that every algorithm shares, and the policy that acts with them."""

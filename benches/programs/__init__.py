"""Scripts that run in processes of their own. Only these import the peers."""

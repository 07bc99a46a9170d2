"""Reference models, and side-by-side measurements against the peers."""

"""Rankings during a run: who is asked, about what, and how the answers are kept and learned from."""

"""Intrinsic rewards: RND and NGU's episodic novelty."""

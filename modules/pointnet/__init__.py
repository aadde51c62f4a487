"""The PointNet: its network, its inputs and its pre-training."""

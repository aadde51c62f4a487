"""Commands that run side by side, on this machine or on a cluster."""

"""Rotating many objects to goal orientations: the objects, the Shadow Hand, and two stand-ins."""

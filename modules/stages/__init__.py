"""The stages that come before a policy trains."""

"""The presets, as `<algorithm>/<task>.yaml`."""

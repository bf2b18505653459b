"""The commands that check a delivery: `verify`, `lint`, `unpack`, `diff` and `open_bundle`."""

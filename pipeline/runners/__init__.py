"""The set-up of each Beam runner."""

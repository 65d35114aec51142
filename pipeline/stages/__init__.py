"""The DAG's stages, in the order `read`, `analyze`, `apply`, `write`, `account`, `publish`."""

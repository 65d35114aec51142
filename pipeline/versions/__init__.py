"""These modules write a version's files and make the version appear whole."""

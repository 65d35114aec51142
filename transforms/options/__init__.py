"""The options of a build, and the formats and tokenizers that they name."""

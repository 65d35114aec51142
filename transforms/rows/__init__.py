"""Records become ids, ids become examples, and examples become rows."""

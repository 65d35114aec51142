"""A field is one named part of an example. Each kind of field is a subclass of `Field`."""

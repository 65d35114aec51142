"""The two readers, `load` for tf.data and `Loader` for NumPy, and the order that both follow.

Tensors are compared with `tf.equal`: in a `tf.compat.v1` graph, `==` compares their identities.
"""

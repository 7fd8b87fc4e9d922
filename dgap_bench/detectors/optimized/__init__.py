"""Faster implementations of `models` with frozen weights, which provide gradients for the input only.

The fingerprint of a plugin that wraps a built-in detector hashes the attributes of these modules and of those in
`models`. Adding, renaming or reordering an attribute invalidates the calibrations of such plugins.
"""

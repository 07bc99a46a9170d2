"""The IR: types, ops, their text form and their NumPy reference implementations."""

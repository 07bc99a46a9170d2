"""A model's inputs and outputs, between the user's forms and those that a binary has."""

"""A skeleton in the forms that other tools take."""

"""The front that users of spectral-trust 0.3.0 know: its config, framework and steps."""

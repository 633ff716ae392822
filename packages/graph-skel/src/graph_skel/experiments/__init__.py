"""Entry points under the names that the published tool gave them."""

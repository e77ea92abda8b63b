"""File formats, one module for each. No code outside this package knows a file's layout."""

"""The HTTP application: routes, keys, uploads and errors."""

"""The schemas and errors of the HTTP API, shared by server and SDK."""

"""The places where a server can run. A new launcher is one more module, and one more line in `choice`."""

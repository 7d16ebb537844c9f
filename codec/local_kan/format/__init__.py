"""The syntax and synthesis of `local-kan`: all that a decoder needs (docs/format.md)."""

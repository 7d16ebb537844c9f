"""The papers' networks in a bitstream: all that a decoder needs."""

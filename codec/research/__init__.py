"""Networks as torch modules: from a bitstream, or from a fit that is never quantised."""

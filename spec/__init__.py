"""Options, limits, errors and reports that all of neaf shares. Standard library only."""

"""Options, limits, errors and reports that all of neaf shares, and the HTTP API's schemas."""

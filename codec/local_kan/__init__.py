"""`local-kan`: what encoder and decoder share is here, and the encoder's choices are in `fit`."""

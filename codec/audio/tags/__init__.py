"""Tags, pictures, chapters and markers in the audio files that are read and written."""

"""Users' files: uploading them, naming them safely, and writing tables."""

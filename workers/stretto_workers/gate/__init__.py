"""Every model call passes a row of wrappers, each of which does one thing. `models.py` lists them in order."""

"""What conversations keep: their turns."""

"""Reading files as users have them: their kind, their encoding, and the text of a PDF."""

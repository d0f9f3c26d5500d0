"""Work inside other work: agents as tools, calls made by code, and flows."""

"""Talking to models: presets, three wire formats, HTTP, retries and prices."""

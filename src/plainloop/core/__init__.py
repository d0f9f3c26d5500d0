"""The loop's rules. Nothing here does I/O, reads a clock or calls a user's code.

state = apply(state, record)     apply.py     what has happened
action = decide(state)           decide.py    what to do next
messages = render(state)         render.py    what the model is shown
"""

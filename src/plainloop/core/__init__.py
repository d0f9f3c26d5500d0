"""The loop's rules as pure functions: no I/O, no clock, no third-party code.

state = apply(state, record)     state.py
action = decide(state)           decide.py
messages = render(state)         render.py
"""

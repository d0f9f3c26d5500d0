"""Library callers, the command line and two services on one store, under harm.

agent.py is their code, actors.py their processes, world.py what they are told to do and what is
done to them, and checks.py the guarantees. conversations.py and witnesses.py add the same for
steering, waits, deadlines and handoffs. The seed fixes the choices, but not the timing.
To add an operation, give World a method, and put it in OPERATIONS.
"""

"""The service without its HTTP: users, the queue of runs, workers and live events."""

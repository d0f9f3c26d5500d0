"""The parts of the loop that wait: the driver, the journal, running calls, the blocking bridge."""

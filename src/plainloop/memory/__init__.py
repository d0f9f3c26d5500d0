"""What an agent remembers across sessions: how it is saved, matched and managed."""

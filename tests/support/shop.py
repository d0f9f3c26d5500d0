"""An agent whose effects land in a file, so that tests in any process can count them."""

import os
from pathlib import Path

from plainloop import Agent, Context, Model, tool


def note(line):
    """One write, so a line is whole even if the process is killed."""
    descriptor = os.open("effects.log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(descriptor, f"{line}\n".encode())
    os.close(descriptor)


def effects():
    return Path("effects.log").read_text().splitlines() if os.path.exists("effects.log") else []


@tool(approval=True)
def refund(context: Context, to: str, amount: int = 5):
    """Send money back."""
    note(f"refund {to} {amount} {context.user}")
    return "refunded"


def log(text: str):
    """Write a line."""
    note(f"log {text}")
    return "logged"


agent = Agent(Model("openai-chat:gpt-6-luna"), tools=[refund, log], name="shop", store="shop.db")

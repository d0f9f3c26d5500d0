"""Reading journals after the fact: timelines, requests, copies and replay."""

"""The `local` model: llama.cpp in a child process that cannot outlive this one."""

from plainloop.providers.local.process import serve

__all__ = ["serve"]

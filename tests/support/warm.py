"""Importing this loads all that a run would load on its way."""

import aiohttp
import genai_prices
import psutil

from support import team_crashes
from support.crashes import make_agent

make_agent("http://localhost", "vllm:m", None)
team_crashes.make("plan", "http://localhost", None)
genai_prices.calc_price(genai_prices.Usage(input_tokens=1), "gpt-6-luna", provider_id="openai")
__all__ = ["aiohttp", "psutil"]

"""The tools of the tasks, as plain functions: the help desk of a shop, with made-up records."""

from itertools import cycle

from simpleeval import simple_eval

INSTRUCTIONS = "You work at the help desk of a shop."
STEPS = 6  # for one message

_WEATHER = {
    ("lisbon", "里斯本"): (19, "sunny"),
    ("oslo", "奥斯陆"): (-4, "snow"),
    ("cairo", "开罗"): (27, "clear"),
    ("lima", "利马"): (23, "fog"),
    ("beijing", "北京"): (3, "windy"),
    ("shanghai", "上海"): (12, "rain"),
    ("chengdu", "成都"): (9, "cloudy"),
    ("nairobi", "内罗毕"): (24, "showers"),
    ("harbin", "哈尔滨"): (-17, "snow"),
}
_BUSY = {"nairobi": cycle([True, False]), "harbin": cycle([True, False])}
_CUSTOMERS = [
    {"name": "Ana Costa", "city": "Lisbon", "email": "ana@example.com", "last_order": "A-1042"},
    {"name": "Ben Holt", "city": "Oslo", "email": "bh77@example.com", "last_order": "A-2177"},
    {"name": "Mona Adel", "city": "Cairo", "email": "madel@example.com", "last_order": "A-3305"},
    {"name": "李明", "city": "成都", "email": "liming@example.com", "last_order": "A-4518"},
    {"name": "王芳", "city": "上海", "email": "wf@example.com", "last_order": "A-5260"},
]
_ORDERS = {
    "A-1042": {"item": "kettle", "total_usd": 35.5, "status": "shipped"},
    "A-2177": {"item": "desk lamp", "total_usd": 148, "status": "packing"},
    "A-3305": {"item": "blender", "total_usd": 86, "status": "delivered"},
    "A-4518": {"item": "茶壶", "total_usd": 64, "status": "packing"},
    "A-5260": {"item": "雨伞", "total_usd": 27, "status": "shipped"},
}
_PER_USD = {"USD": 1, "EUR": 0.84, "GBP": 0.73, "CNY": 6.9, "JPY": 152}
_FILES = {
    "meeting.txt": "The budget for spring is 48,500 USD. The next meeting is in room 214.",
    "returns-policy.md": "Goods may be returned within 45 days. Returns cost 6 USD.",
    "stock.csv": "item,left\nkettle,137\nblender,58\ndesk lamp,0",
    "通知.txt": "仓库将于2月11日关闭，2月19日恢复发货。",
}


def calculate(expression: str) -> float:
    """Work out an arithmetic expression, such as (2 + 3) * 4."""
    return round(simple_eval(expression), 6)


def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    for names, (degrees, sky) in _WEATHER.items():
        if any(name in city.lower() for name in names):
            if names[0] in _BUSY and next(_BUSY[names[0]]):
                raise ConnectionError("The weather service is busy. Try again.")
            return f"{degrees} °C, {sky}"
    raise LookupError(f"No city is named {city!r}.")


def find_customer(name: str) -> dict:
    """Get a customer's city, email and last order id."""
    for customer in _CUSTOMERS:
        if name.strip() and name.lower() in customer["name"].lower():
            return customer
    raise LookupError(f"No customer is named {name!r}.")


def get_order(order_id: str) -> dict:
    """Get an order's item, total and status."""
    if not order_id.startswith("A-"):
        raise ValueError("An order id is 'A-' and four digits.")
    if order_id not in _ORDERS:
        raise LookupError(f"There is no order {order_id}.")
    return _ORDERS[order_id]


def cancel_order(order_id: str) -> str:
    """Cancel an order."""
    if (status := get_order(order_id)["status"]) != "packing":
        raise ValueError(f"The order is already {status}, and cannot be cancelled.")
    return f"Order {order_id} is cancelled."


def convert_currency(amount: float, source: str, target: str) -> str:
    """Convert an amount of money at today's rate."""
    if not {source, target} <= _PER_USD.keys():
        raise ValueError(f"Give each currency as one of: {', '.join(_PER_USD)}.")
    return f"{amount / _PER_USD[source] * _PER_USD[target]:.2f} {target}"


def read_file(path: str) -> str:
    """Read one of the shop's files."""
    if path not in _FILES:
        raise FileNotFoundError(f"No file {path}. The files are: {', '.join(_FILES)}.")
    return _FILES[path]


def send_email(to: str, text: str) -> str:
    """Send an email to an address."""
    if to not in [customer["email"] for customer in _CUSTOMERS]:
        raise ValueError(f"{to!r} is not the address of any customer.")
    return "Sent."


TOOLS = [
    *(calculate, get_weather, find_customer, get_order),
    *(cancel_order, convert_currency, read_file, send_email),
]

"""Azure, Bedrock and Vertex. Each cloud's own library finds credentials; the requests stay ours."""

from plainloop.providers.clouds.azure import Azure
from plainloop.providers.clouds.bedrock import Bedrock
from plainloop.providers.clouds.vertex import Vertex

CLOUDS = {"azure": Azure, "bedrock": Bedrock, "vertex": Vertex}

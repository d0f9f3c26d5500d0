"""The routes that the page needs beyond runs and sessions. Any client may use them."""

from fastapi import APIRouter

from plainloop.server.desk import changes, files, finding, reading, spending, watching

router = APIRouter()
for _feature in (finding, reading, watching, changes, files, spending):
    router.include_router(_feature.router)

"""``gsp-cli serve``: a loaded detector behind HTTP. It needs FastAPI and uvicorn."""

from data.conftest import list_events, write_file

__all__ = ["list_events", "write_file"]

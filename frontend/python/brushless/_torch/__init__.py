"""The Python half of the torch bridge. The first compiled call imports it, along with torch."""

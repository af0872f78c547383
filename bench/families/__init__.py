"""The cases of every family but the packed products, which `quixi bench` times."""

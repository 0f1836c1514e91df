"""Refuses to load the extension beside another torch than the one that it was built against."""

from importlib import metadata

COMMAND = "pip install maturin && pip install --no-build-isolation ."


def check() -> None:
    """With another libtorch, loading would end in an unknown symbol or in a crash."""
    # A checkout is no installed package, and its extension names its own libtorch.
    requirements = [
        it for own in metadata.distributions(name="autoenc") for it in own.requires or []
    ]
    for pin in (it.removeprefix("torch==") for it in requirements if it.startswith("torch==")):
        installed = metadata.version("torch").partition("+")[0]
        if installed != pin:
            raise ImportError(
                f"autoenc was built against torch {pin}, and torch {installed} is installed; "
                f"to build it against that one, run this in a clone of autoenc: {COMMAND}"
            )

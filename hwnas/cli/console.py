"""Where commands print. Markup is off, so that names from a model or a dataset stay text."""

from rich.console import Console

stdout = Console(markup=False, highlight=False, emoji=False)
stderr = Console(markup=False, highlight=False, emoji=False, stderr=True)

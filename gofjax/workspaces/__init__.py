"""HistFactory models, from the JSON workspaces of pyhf, and their own analyses."""

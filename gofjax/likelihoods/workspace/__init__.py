"""HistFactory models, from the JSON workspaces of pyhf."""

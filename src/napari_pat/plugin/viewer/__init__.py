"""State that spans the layers of one viewer."""

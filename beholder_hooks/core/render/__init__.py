"""From sections to pixels and video."""
